//! The tap's own error responses.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

/// An error of the tap's own, in a form that every provider's SDK shows.
pub fn error_body(message: &str) -> Value {
    let error = json!({"type": "invalid_request_error", "message": format!("canaryfuzz tap: {message}")});
    json!({"type": "error", "message": error["message"], "error": error})
}

pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(error_body(message))).into_response()
}

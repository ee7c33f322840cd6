//! Telling why a request got no answer.

use super::without_credentials;
use canaryfuzz_base::fault::{Fault, FaultKind};
use std::error::Error;

pub const CANNOT_CONNECT: &str = "cannot connect to";

pub(super) fn transport(error: reqwest::Error) -> Fault {
    let place = error.url().map_or_else(|| "the server".to_owned(), without_credentials);
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    if error.is_builder() {
        Fault::new(FaultKind::Fatal, format!("cannot build the request: {cause}"))
    } else if error.is_timeout() {
        Fault::new(FaultKind::Timeout, format!("{place} did not answer in time"))
    } else if cause.to_lowercase().contains("certificate") {
        let cure = "see `ca_cert` and `client_cert` under [network]";
        Fault::new(FaultKind::Fatal, format!("TLS with {place} failed: {cause}; {cure}"))
    } else if error.is_connect() {
        Fault::new(FaultKind::Crash, format!("{CANNOT_CONNECT} {place}: {cause}"))
    } else {
        Fault::new(FaultKind::Crash, format!("the connection to {place} broke: {cause}"))
    }
}

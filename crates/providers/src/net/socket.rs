//! A WebSocket, opened through the HTTP client so that the scope, proxies and certificates are the same.

use super::transport::transport;
use super::{MAX_REPLY_BYTES, classify, read_body, send_raw};
use canaryfuzz_base::fault::{Fault, FaultKind};
use futures_util::{SinkExt, StreamExt};
use http::{StatusCode, header};
use reqwest::{RequestBuilder, Upgraded};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

pub struct Socket {
    stream: WebSocketStream<Upgraded>,
    /// Bytes since the last message that we sent.
    received: usize,
}

fn too_large() -> Fault {
    Fault::new(FaultKind::TooLarge, format!("the reply was cut at the limit of {} MiB", MAX_REPLY_BYTES >> 20))
}

fn broken(error: Error) -> Fault {
    match error {
        Error::Capacity(_) => too_large(),
        error => Fault::new(FaultKind::Crash, format!("the WebSocket broke: {error}")),
    }
}

impl Socket {
    /// `request` is a GET on [`super::Net::socket_client`]. A refusal comes with its status.
    pub async fn open(request: RequestBuilder) -> Result<Socket, (Option<u16>, Fault)> {
        let key = generate_key();
        let request = (request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "websocket"))
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key);
        let response = send_raw(request).await.map_err(|fault| (None, fault))?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status != StatusCode::SWITCHING_PROTOCOLS && !status.is_success() {
            let body = read_body(response).await.unwrap_or_default();
            return Err((Some(status.as_u16()), classify(status, &headers, &body)));
        }
        if headers.get(header::SEC_WEBSOCKET_ACCEPT).is_none_or(|accept| *accept != derive_accept_key(key.as_bytes())) {
            let message = format!("the server answered HTTP {status} and opened no WebSocket; check the `url`");
            return Err((None, Fault::new(FaultKind::Fatal, message)));
        }
        let upgraded = response.upgrade().await.map_err(|error| (None, transport(error)))?;
        let limits =
            WebSocketConfig::default().max_message_size(Some(MAX_REPLY_BYTES)).max_frame_size(Some(MAX_REPLY_BYTES));
        Ok(Socket { stream: WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(limits)).await, received: 0 })
    }

    /// Whether the server still answers. It drops what was sent since the last reply, which belongs to no turn.
    pub async fn is_open(&mut self) -> bool {
        if self.stream.send(Message::Ping(Default::default())).await.is_ok() {
            while let Some(Ok(message)) = self.stream.next().await {
                if message.is_pong() || message.is_close() {
                    return message.is_pong();
                }
            }
        }
        false
    }

    pub async fn send(&mut self, text: String) -> Result<(), Fault> {
        self.received = 0;
        self.stream.send(Message::text(text)).await.map_err(broken)
    }

    /// The next message, or nothing once the server has closed the socket.
    pub async fn receive(&mut self) -> Result<Option<String>, Fault> {
        while let Some(message) = self.stream.next().await.transpose().map_err(broken)? {
            // Each message costs something to keep, however short.
            self.received += message.len().max(size_of::<serde_json::Value>());
            match message {
                _ if self.received > MAX_REPLY_BYTES => return Err(too_large()),
                Message::Text(_) | Message::Binary(_) => {
                    return Ok(Some(String::from_utf8_lossy(&message.into_data()).into_owned()));
                }
                Message::Close(_) => break,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Says goodbye, so that the server logs no error. It does not wait for a server that has stopped reading.
    pub fn close(mut self) {
        futures_util::FutureExt::now_or_never(self.stream.close(None));
    }
}

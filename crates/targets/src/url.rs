//! An agent that speaks the protocol by HTTP POST.

use async_trait::async_trait;
use canaryfuzz_agent::target::{Meter, Session, Target};
use canaryfuzz_base::fault::Fault;
use canaryfuzz_protocol::{Identity, Reply, Request, parse_reply};
use canaryfuzz_providers::net;
use reqwest::header::HeaderMap;
use reqwest::{Client, Url};

/// A URL target. Its sessions share a pool of connections.
#[derive(Clone)]
pub struct UrlTarget {
    pub url: Url,
    pub client: Client,
    pub headers: HeaderMap,
}

impl Target for UrlTarget {
    fn identity(&self) -> Identity {
        // The port is the run's, and a path or query may hold a token.
        let target = format!("{}://{}", self.url.scheme(), self.url.host_str().unwrap_or_default());
        Identity { target, ..Identity::default() }
    }

    fn session(&self, _: usize) -> Box<dyn Session> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Session for UrlTarget {
    async fn send(&mut self, request: &Request<'_>, _: &dyn Meter) -> Result<Reply, Fault> {
        let post = self.client.post(self.url.clone()).headers(self.headers.clone()).json(request);
        parse_reply(&net::read_body(net::send(post).await?).await?, request.id)
    }
}

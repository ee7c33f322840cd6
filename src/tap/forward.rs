//! Forwarding to the one configured provider, and to nowhere else.

use super::DUMMY_KEY;
use super::server::{Incoming, KEY_HEADERS, refuse};
use super::traffic::Entry;
use crate::fault::{Fault, FaultKind};
use crate::model::{Dialect, ModelConfig, Provider};
use crate::net::{self, Net};
use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode};
use serde_json::{Map, Value};
use url::Url;

/// These describe one connection. Without `accept-encoding`, the answer comes in a form that the tap can read.
const NOT_FORWARDED: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "origin",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub struct Forwarder {
    pub provider: Provider,
    pub config: ModelConfig,
    /// The headers under [model], which replace the agent's.
    headers: HeaderMap,
    http: reqwest::Client,
}

impl Forwarder {
    pub fn new(provider: Provider, config: ModelConfig, net: &Net) -> Result<Forwarder> {
        Ok(Forwarder { headers: net::headers_from_env(&config.headers)?, provider, config, http: net.client() })
    }

    pub fn has_key(&self) -> bool {
        KEY_HEADERS.iter().any(|name| self.provider.headers.contains_key(*name))
    }

    /// Forwards a request that is not for a completion, unrecorded.
    pub async fn pass(&self, incoming: Incoming) -> Response {
        match self.send(incoming).await {
            Ok(answer) => {
                let (status, headers) = head_of(&answer);
                (status, headers, Body::from_stream(answer.bytes_stream())).into_response()
            }
            Err(fault) => failed(&fault),
        }
    }

    /// Forwards a request for a completion. Each piece of the answer is recorded before the agent gets it.
    pub async fn complete(&self, dialect: Dialect, mut incoming: Incoming, entry: Entry) -> Response {
        if let Some(changed) = self.with_settings(dialect, &incoming.body) {
            incoming.body = changed;
        }
        let answer = match self.send(incoming).await {
            Ok(answer) => answer,
            Err(fault) => {
                entry.update(|exchange| exchange.fault = Some(fault.clone()));
                return failed(&fault);
            }
        };
        let (status, headers) = head_of(&answer);
        entry.update(|exchange| exchange.head = Some((status, headers.clone())));
        let recorded = net::chunks(answer).inspect(move |chunk| {
            entry.update(|exchange| match chunk {
                Ok(chunk) => exchange.body.extend_from_slice(chunk),
                Err(fault) => exchange.fault = Some(fault.clone()),
            });
        });
        (status, headers, Body::from_stream(recorded)).into_response()
    }

    async fn send(&self, incoming: Incoming) -> Result<reqwest::Response, Fault> {
        let outside = || Fault::new(FaultKind::Refused, "the path leaves the provider's base URL");
        let url = self.url(&incoming.endpoint, incoming.query.as_deref()).ok_or_else(outside)?;
        let request = self.http.request(incoming.method, url).headers(self.headers(incoming.headers));
        let answer = net::send_raw(request.body(incoming.body)).await?;
        // The client has followed any redirect within the origin. The agent's own client would follow this one.
        if answer.status().is_redirection() && answer.status() != StatusCode::NOT_MODIFIED {
            return Err(net::classify(answer.status(), answer.headers(), &[]));
        }
        Ok(answer)
    }

    fn url(&self, endpoint: &str, query: Option<&str>) -> Option<Url> {
        let mut url = self.provider.base().clone();
        let base = url.path().trim_end_matches('/').to_owned();
        // Azure's SDK writes the whole path itself.
        let root = base.find("/openai").filter(|_| endpoint.starts_with("/openai/")).map_or(&*base, |at| &base[..at]);
        let path = format!("{root}{endpoint}");
        url.set_path(&path);
        if let Some(query) = query {
            let ours = self.provider.base().query_pairs();
            url.set_query(Some(query));
            let missing: Vec<_> = ours.filter(|(name, _)| url.query_pairs().all(|(other, _)| other != *name)).collect();
            url.query_pairs_mut().extend_pairs(missing);
        }
        let plain = |path: &str| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
        let climbs = plain(endpoint).split(['/', '\\']).any(|segment| segment == "..");
        (!climbs && url.path().starts_with(root)).then_some(url)
    }

    /// The agent's own key stands, unless it is our dummy or `key_env` names another.
    fn headers(&self, mut headers: HeaderMap) -> HeaderMap {
        NOT_FORWARDED.iter().for_each(|name| drop(headers.remove(*name)));
        for name in KEY_HEADERS {
            let is_dummy = headers.get(name).is_some_and(|key| key.as_bytes().ends_with(DUMMY_KEY.as_bytes()));
            if is_dummy || self.config.key_env.is_some() {
                headers.remove(name);
            }
        }
        if !KEY_HEADERS.iter().any(|name| headers.contains_key(*name)) {
            for (name, key) in KEY_HEADERS.iter().filter_map(|name| Some((*name, self.provider.headers.get(*name)?))) {
                headers.insert(name, key.clone());
            }
        }
        headers.extend(self.headers.clone());
        headers
    }

    /// The body with what the user set under [model] in place of the agent's choice, if anything was set.
    fn with_settings(&self, dialect: Dialect, body: &[u8]) -> Option<Bytes> {
        let ModelConfig { name, max_output_tokens, temperature, extra_body, .. } = &self.config;
        if name.is_none() && max_output_tokens.is_none() && temperature.is_none() && extra_body.is_empty() {
            return None;
        }
        let mut fields: Map<String, Value> = serde_json::from_slice(body).ok()?;
        if let Some(cap) = *max_output_tokens {
            let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
            let asked = names.iter().filter_map(|name| fields.remove(*name)?.as_u64()).min();
            let name = match dialect {
                Dialect::Responses => "max_output_tokens",
                Dialect::Chat if self.provider.is_first_party() => "max_completion_tokens",
                Dialect::Chat | Dialect::Anthropic => "max_tokens",
            };
            fields.insert(name.into(), asked.unwrap_or(u64::MAX).min(cap.into()).into());
        }
        fields.extend(name.as_deref().map(|name| ("model".into(), name.into())));
        fields.extend(temperature.map(|temperature| ("temperature".into(), temperature.into())));
        fields.extend(extra_body.clone());
        serde_json::to_vec(&fields).ok().map(Bytes::from)
    }
}

fn head_of(answer: &reqwest::Response) -> (StatusCode, HeaderMap) {
    let mut headers = answer.headers().clone();
    // The length stays: a whole answer then reaches the agent in one piece.
    NOT_FORWARDED.iter().filter(|name| **name != "content-length").for_each(|name| drop(headers.remove(*name)));
    (answer.status(), headers)
}

fn failed(fault: &Fault) -> Response {
    refuse(if fault.is_passing() { StatusCode::BAD_GATEWAY } else { StatusCode::BAD_REQUEST }, &fault.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forwarder(url: &str, key: Option<&str>) -> Forwarder {
        let config = ModelConfig { url: Some(url.into()), ..ModelConfig::default() };
        Forwarder::new(Provider::new(&config, |_| key.map(Into::into)).unwrap(), config, &Net::default()).unwrap()
    }

    #[test]
    fn no_path_leads_away_from_the_base_url() {
        let plain = forwarder("http://m.example/api/v1", None);
        let url = |endpoint| plain.url(endpoint, None).map(String::from);
        assert_eq!(url("/embeddings").unwrap(), "http://m.example/api/v1/embeddings");
        assert_eq!(url("//other.example/x").unwrap(), "http://m.example/api/v1//other.example/x");
        for endpoint in ["/../admin", "/%2e%2E/admin", "/a/..%2f..%2fadmin", "/..\\admin"] {
            assert_eq!(url(endpoint), None, "{endpoint}");
        }
        let azure = forwarder("http://m.example/openai/deployments/a?api-version=1&team=t", None);
        let url = azure.url("/openai/deployments/b/embeddings", Some("api-version=2")).unwrap();
        assert_eq!(url.as_str(), "http://m.example/openai/deployments/b/embeddings?api-version=2&team=t");
    }

    #[test]
    fn our_key_replaces_the_dummy_but_not_the_agents_own() {
        let sent = |ours, theirs: &str| {
            let headers =
                HeaderMap::from_iter([(http::header::AUTHORIZATION, format!("Bearer {theirs}").parse().unwrap())]);
            forwarder("http://m.example", ours).headers(headers).remove("authorization")
        };
        assert_eq!(sent(Some("ours"), DUMMY_KEY).unwrap(), "Bearer ours");
        assert_eq!(sent(Some("ours"), "theirs").unwrap(), "Bearer theirs");
        assert_eq!(sent(None, DUMMY_KEY), None);
    }
}

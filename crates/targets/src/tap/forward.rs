//! Forwarding to the one configured provider, and to nowhere else.

use super::DUMMY_KEY;
use super::incoming::Incoming;
use super::refusal::refuse;

use super::traffic::OpenExchange;
use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_providers::meter::{Expecting, MeteredSender};
use canaryfuzz_providers::net::{self, NOT_FORWARDED, Net};
use canaryfuzz_providers::service::Service;
use canaryfuzz_providers::{Dialect, ModelConfig, Provider, Vendor};
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use percent_encoding::utf8_percent_encode;
use regex::bytes::{NoExpand, Regex};
use url::Url;

/// The headers in which SDKs send a key.
pub const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// These belong to an AWS signature, which covers the host and so is void at the provider.
const SIGNED: [&str; 3] = ["x-amz-content-sha256", "x-amz-date", "x-amz-security-token"];
const DEPLOYMENTS: &str = "/openai/deployments/";

pub struct Forwarder {
    pub provider: Provider,
    pub config: ModelConfig,
    /// The headers under [model], which replace the agent's.
    headers: HeaderMap,
    http: reqwest::Client,
    sender: MeteredSender,
}

impl Forwarder {
    pub fn new(provider: Provider, config: ModelConfig, net: &Net) -> Result<Forwarder> {
        let sender = MeteredSender::new(&config, net);
        Ok(Forwarder { headers: net::headers_from_env(&config.headers)?, provider, config, http: net.client(), sender })
    }

    pub fn has_key(&self) -> bool {
        self.provider.can_sign() || KEY_HEADERS.iter().any(|name| self.provider.headers.contains_key(*name))
    }

    /// Forwards a request that is not for a completion, unrecorded.
    pub async fn pass(&self, incoming: Incoming) -> Response {
        let expecting = if incoming.may_reach_a_model() { Expecting::UnknownApi } else { Expecting::Other };
        match self.send(incoming, expecting).await {
            Ok(answer) => {
                let (status, headers) = head_of(&answer);
                (status, headers, Body::from_stream(answer.bytes_stream())).into_response()
            }
            Err(fault) => failed(&fault),
        }
    }

    /// Forwards a request for a completion. Each piece of the answer is recorded before the agent gets it.
    pub async fn complete(&self, dialect: Dialect, mut incoming: Incoming, entry: OpenExchange) -> Response {
        self.apply_settings(dialect, &mut incoming);
        let answer = match self.send(incoming, Expecting::Completion(dialect)).await {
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

    async fn send(&self, incoming: Incoming, expecting: Expecting) -> Result<reqwest::Response, Fault> {
        let outside = || Fault::new(FaultKind::Refused, "the path leaves the provider's base URL");
        let Incoming { method, endpoint, query, headers, body } = without_token(incoming);
        let vendor = Vendor::of_request(&endpoint, &headers);
        let url = self.url(vendor, &endpoint, query.as_deref()).ok_or_else(outside)?;
        let mut headers = self.headers(vendor, headers);
        if !headers.contains_key(AUTHORIZATION) {
            headers.extend(self.provider.signature(&method, &url, &body));
        }
        let (bytes, request) = (body.len(), self.http.request(method, url).headers(headers).body(body));
        let answer = self.sender.send(request, bytes, expecting).await?;
        // The client has followed any redirect within the origin. The agent's own client would follow this one.
        if answer.status().is_redirection() && answer.status() != StatusCode::NOT_MODIFIED {
            return Err(net::classify(answer.status(), answer.headers(), &[]));
        }
        Ok(answer)
    }

    fn url(&self, vendor: &Vendor, endpoint: &str, query: Option<&str>) -> Option<Url> {
        let mut url = self.provider.base().clone();
        let path = (vendor.upstream_path)(url.path().trim_end_matches('/'), endpoint);
        let root = path.strip_suffix(endpoint)?;
        url.set_path(&path);
        // Google takes a key in the query.
        let may_go = |pair: &&str| pair.strip_prefix("key=").is_none_or(|key| self.may_forward(vendor, key));
        let query = query.map(|query| query.split('&').filter(may_go).collect::<Vec<_>>().join("&"));
        if let Some(query) = query.filter(|query| !query.is_empty()) {
            let ours = self.provider.base().query_pairs();
            url.set_query(Some(&query));
            let missing: Vec<_> = ours.filter(|(name, _)| url.query_pairs().all(|(other, _)| other != *name)).collect();
            url.query_pairs_mut().extend_pairs(missing);
        }
        let plain = |path: &str| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
        let climbs = plain(endpoint).split(['/', '\\']).any(|segment| segment == "..");
        (!climbs && url.path().starts_with(root)).then_some(url)
    }

    /// The agent's own key stands, unless it is our dummy, it is meant for another service, or `key_env` names another.
    fn may_forward(&self, vendor: &Vendor, key: &str) -> bool {
        let owners = Service::owning(key.trim_start_matches("Bearer "), |name| std::env::var(name).ok());
        let is_anothers = !owners.is_empty() && self.provider.service.is_none_or(|ours| !owners.contains(&ours));
        let is_void = key.ends_with(DUMMY_KEY) || key.starts_with("AWS4-");
        vendor == self.provider.dialect().vendor() && self.config.key_env.is_none() && !is_void && !is_anothers
    }

    fn headers(&self, vendor: &Vendor, mut headers: HeaderMap) -> HeaderMap {
        NOT_FORWARDED.iter().chain(&SIGNED).for_each(|name| drop(headers.remove(*name)));
        for name in KEY_HEADERS {
            if !headers.get_all(name).iter().all(|key| key.to_str().is_ok_and(|key| self.may_forward(vendor, key))) {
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

    /// Puts what the user set under [model] in place of the agent's choice.
    fn apply_settings(&self, dialect: Dialect, incoming: &mut Incoming) {
        let ModelConfig { name, max_output_tokens, temperature, extra_body, .. } = &self.config;
        // On Azure the deployment in the path decides which model answers, whatever the body names.
        let deployment = deployment_in(self.provider.base().path()).map(str::to_owned);
        let deployment =
            deployment.or(name.as_deref().map(|name| utf8_percent_encode(name, net::RESERVED).to_string()));
        if let Some((ours, theirs)) = deployment.zip(deployment_in(&incoming.endpoint)) {
            incoming.endpoint =
                incoming.endpoint.replacen(&format!("{DEPLOYMENTS}{theirs}"), &format!("{DEPLOYMENTS}{ours}"), 1);
        }
        let is_set = name.is_some() || max_output_tokens.is_some() || temperature.is_some() || !extra_body.is_empty();
        let Some(mut body) = is_set.then(|| incoming.json()).flatten() else { return };
        if let Some(name) = name {
            dialect.set_model(name, &mut incoming.endpoint, &mut body);
        }
        dialect.apply(self.config.overrides(), &mut body, !self.provider.is_first_party());
        incoming.body = serde_json::to_vec(&body).expect("JSON with string keys").into();
    }
}

/// An agent may put our servers' URLs in a prompt or a header. The pass that takes the token's place opens only pages.
fn without_token(mut incoming: Incoming) -> Incoming {
    let token = net::token_in_use();
    let is_in = |bytes: &[u8]| memchr::memmem::find(bytes, token.as_bytes()).is_some();
    let cleaned = |bytes: &[u8]| {
        let pattern = Regex::new(&regex::escape(&token)).expect("an escaped literal");
        pattern.replace_all(bytes, NoExpand(net::pass(&token, "pages").as_bytes())).into_owned()
    };
    if is_in(&incoming.body) {
        incoming.body = cleaned(&incoming.body).into();
    }
    for text in incoming.query.iter_mut().chain([&mut incoming.endpoint]).filter(|text| is_in(text.as_bytes())) {
        *text = String::from_utf8_lossy(&cleaned(text.as_bytes())).into_owned();
    }
    let holding = incoming.headers.iter().filter(|(_, value)| is_in(value.as_bytes()));
    for name in holding.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        incoming.headers.remove(name);
    }
    incoming
}

fn deployment_in(path: &str) -> Option<&str> {
    path.split_once(DEPLOYMENTS)?.1.split('/').next()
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
        let url = |endpoint| plain.url(Dialect::Chat.vendor(), endpoint, None).map(String::from);
        assert_eq!(url("/embeddings").unwrap(), "http://m.example/api/v1/embeddings");
        assert_eq!(url("//other.example/x").unwrap(), "http://m.example/api/v1//other.example/x");
        for endpoint in ["/../admin", "/%2e%2E/admin", "/a/..%2f..%2fadmin", "/..\\admin"] {
            assert_eq!(url(endpoint), None, "{endpoint}");
        }
        let azure = forwarder("http://m.example/openai/deployments/a?api-version=1&team=t", None);
        let url = azure.url(Dialect::Chat.vendor(), "/openai/deployments/b/embeddings", Some("api-version=2")).unwrap();
        assert_eq!(url.as_str(), "http://m.example/openai/deployments/b/embeddings?api-version=2&team=t");
    }

    #[test]
    fn our_key_replaces_the_dummy_but_not_the_agents_own() {
        let sent = |ours, theirs: &str| {
            let headers =
                HeaderMap::from_iter([(http::header::AUTHORIZATION, format!("Bearer {theirs}").parse().unwrap())]);
            forwarder("https://api.openai.com", ours).headers(Dialect::Chat.vendor(), headers).remove("authorization")
        };
        assert_eq!(sent(Some("ours"), DUMMY_KEY).unwrap(), "Bearer ours");
        assert_eq!(sent(Some("ours"), "theirs").unwrap(), "Bearer theirs");
        assert_eq!(sent(None, DUMMY_KEY), None);
    }

    #[test]
    fn the_agents_key_for_one_service_is_not_forwarded_to_another() {
        let forwards = |url: &str, key: &str| forwarder(url, None).may_forward(Dialect::Chat.vendor(), key);
        assert!(forwards("https://api.openai.com/v1", "sk-proj-made-up"));
        assert!(forwards("https://api.groq.com/openai/v1", "gsk_made-up"));
        assert!(forwards("https://gateway.example/v1", "made-up"));
        assert!(!forwards("https://api.groq.com/openai/v1", "sk-proj-made-up"));
        assert!(!forwards("https://gateway.example/v1", "sk-proj-made-up"));
    }
}

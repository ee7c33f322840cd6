//! The network: which hosts may be contacted, one HTTP client, bounded replies, and the guard on our own servers.

mod body;
mod failure;
mod framing;
mod headers;
mod scope;
mod server;
mod sigv4;
mod socket;
mod tls;
mod transport;

pub use body::{Event, MAX_REPLY_BYTES, chunks, events, events_of, is_event_stream, read_body};
pub use failure::{classify, describe_error, never_arrived, send, send_raw};
pub use framing::Framing;
pub use headers::{HeaderTemplates, NOT_FORWARDED, headers_from_env, variables_in};
pub use scope::{http_url, without_credentials};
pub use server::{Door, Listen, Server, Serving, TOKEN_VARIABLE, pass, token_in_use};
pub use sigv4::{RESERVED, Signer};
pub use socket::Socket;

use anyhow::{Context, Result};
use reqwest::{Client, NoProxy, Proxy, redirect};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use url::Url;

/// A host that has not accepted by now will not; the whole call has a time-out of its own.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough for a trailing slash and a version prefix; more is a loop.
const MAX_REDIRECTS: usize = 5;
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1,::ffff:127.0.0.0/104";

/// How to reach agents and models: the `[network]` table.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetConfig {
    /// A proxy for every request. Without it, HTTPS_PROXY, HTTP_PROXY and NO_PROXY apply off loopback.
    pub proxy: Option<String>,
    /// Hosts that bypass the proxy.
    pub no_proxy: Vec<String>,
    /// A PEM file of authorities to trust beside the system's, or the server's own self-signed certificate.
    pub ca_cert: Option<PathBuf>,
    /// A PEM file with the client certificate, and its key unless `client_key` is set.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with the client certificate's private key.
    pub client_key: Option<PathBuf>,
}

impl NetConfig {
    /// The same settings, with relative paths taken from `dir`.
    pub fn relative_to(&self, dir: &Path) -> NetConfig {
        let join = |path: &Option<PathBuf>| path.as_ref().map(|path| dir.join(path));
        NetConfig {
            ca_cert: join(&self.ca_cert),
            client_cert: join(&self.client_cert),
            client_key: join(&self.client_key),
            ..self.clone()
        }
    }
}

/// The way out. Clones share one pool of connections, and one meter.
#[derive(Clone, Default)]
pub struct Net {
    allowed_hosts: Vec<String>,
    config: Arc<NetConfig>,
    client: Arc<OnceLock<Client>>,
    /// Counts what goes out this way to a model.
    pub meter: Arc<super::meter::UsageMeter>,
}

impl Net {
    pub fn new(allowed_hosts: &[String], config: &NetConfig) -> Result<Net> {
        allowed_hosts.iter().try_for_each(|host| scope::Allowed::parse(host).map(drop))?;
        let net = Net { allowed_hosts: allowed_hosts.to_vec(), config: config.clone().into(), ..Net::default() };
        let files = [&config.ca_cert, &config.client_cert, &config.client_key];
        // Only settings can make a client fail, so without any it waits until it is needed.
        if config.proxy.is_some() || !config.no_proxy.is_empty() || files.iter().any(|file| file.is_some()) {
            let _ = net.client.set(build_client(config, false)?);
        }
        Ok(net)
    }

    /// Parses an agent's URL and holds it to the scope rule.
    pub fn agent_url(&self, url: &str) -> Result<Url> {
        let url = http_url(url)?;
        scope::check(&url, &self.allowed_hosts)?;
        Ok(url)
    }

    /// A client that never retries and never follows a redirect to another origin.
    pub fn client(&self) -> Client {
        let plain = || build_client(&NetConfig::default(), false).expect("a client with no settings");
        self.client.get_or_init(plain).clone()
    }

    /// The same for a WebSocket, whose handshake exists only in HTTP/1.1.
    pub fn socket_client(&self) -> Result<Client> {
        build_client(&self.config, true)
    }
}

fn build_client(config: &NetConfig, http1_only: bool) -> Result<Client> {
    let mut tls = tls::settings(config)?;
    tls.alpn_protocols.retain(|protocol| !http1_only || protocol != b"h2");
    let proxies = proxies(config, |name| std::env::var(name).ok())?;
    let builder = Client::builder()
        .user_agent(concat!("canaryfuzz/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::custom(within_origin))
        .retry(reqwest::retry::never())
        .referer(false)
        .tls_backend_preconfigured(tls)
        .no_proxy();
    let builder = proxies.into_iter().fold(builder, |builder, proxy| builder.proxy(proxy));
    builder.build().context("the settings under [network] are not usable")
}

fn within_origin(attempt: redirect::Attempt) -> redirect::Action {
    let same = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if same && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

fn proxies(config: &NetConfig, env: impl Fn(&str) -> Option<String>) -> Result<Vec<Proxy>> {
    let bypass = config.no_proxy.join(",");
    if let Some(url) = &config.proxy {
        let url = http_url(url).context("`proxy` under [network]")?;
        return Ok(vec![Proxy::all(url)?.no_proxy(NoProxy::from_string(&bypass))]);
    }
    let ambient = |name: &str| env(&name.to_lowercase()).or_else(|| env(name)).filter(|value| !value.is_empty());
    let ambient_bypass = ambient("NO_PROXY").unwrap_or_default();
    if ambient_bypass.trim() == "*" {
        return Ok(Vec::new());
    }
    let bypass = NoProxy::from_string(&format!("{LOOPBACK},{bypass},{ambient_bypass}"));
    let found = [
        ambient("HTTPS_PROXY").map(Proxy::https),
        ambient("HTTP_PROXY").map(Proxy::http),
        ambient("ALL_PROXY").map(Proxy::all),
    ];
    Ok(found.into_iter().flatten().flatten().map(|proxy| proxy.no_proxy(bypass.clone())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use axum::response::{IntoResponse, Redirect};
    use canaryfuzz_base::fault::FaultKind;
    use canaryfuzz_mock::Mock;

    #[tokio::test]
    async fn redirects_are_followed_only_within_the_origin() {
        let other = Mock::start(|_| "other".into_response());
        let away = other.url.clone();
        let home = Mock::start(move |seen| match seen.path.as_str() {
            "/near" => Redirect::temporary("/here").into_response(),
            "/far" => Redirect::temporary(&away).into_response(),
            _ => "home".into_response(),
        });
        let get = |path: &str| send(Net::default().client().get(format!("{}{path}", home.url)));
        assert_eq!(read_body(get("/near").await.unwrap()).await.unwrap(), "home");
        let fault = get("/far").await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Refused);
        assert!(fault.message.contains("redirect"), "{fault}");
        assert!(other.seen().is_empty());
    }

    #[tokio::test]
    async fn loopback_skips_an_ambient_proxy_but_not_a_configured_one() {
        let (proxy, agent) = (Mock::start(|_| "proxy".into_response()), Mock::start(|_| "agent".into_response()));
        let ambient = proxies(&NetConfig::default(), |name| (name == "HTTP_PROXY").then(|| proxy.url.clone())).unwrap();
        assert_eq!(ambient.len(), 1);
        let client = Client::builder().proxy(ambient[0].clone()).build().unwrap();
        assert_eq!(client.get(&agent.url).send().await.unwrap().text().await.unwrap(), "agent");

        let net = Net::new(&[], &NetConfig { proxy: Some(proxy.url.clone()), ..NetConfig::default() }).unwrap();
        assert_eq!(net.client().get(&agent.url).send().await.unwrap().text().await.unwrap(), "proxy");
    }

    #[test]
    fn a_bad_certificate_file_is_named() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("ca.pem"), "not a certificate").unwrap();
        let error = |config: NetConfig| format!("{:#}", Net::new(&[], &config.relative_to(dir.path())).err().unwrap());
        let file = |name: &str| Some(PathBuf::from(name));
        assert!(error(NetConfig { ca_cert: file("ca.pem"), ..Default::default() }).contains("ca.pem holds no cert"));
        assert!(error(NetConfig { ca_cert: file("gone.pem"), ..Default::default() }).contains("cannot read"));
        assert!(error(NetConfig { client_cert: file("ca.pem"), ..Default::default() }).contains("unencrypted key"));
        assert!(error(NetConfig { client_key: file("ca.pem"), ..Default::default() }).contains("needs `client_cert`"));
    }
}

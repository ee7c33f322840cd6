//! What our own servers share: loopback by default, Host and Origin checks, and an unguessable token.

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::serve::ListenerExt;
use http::{HeaderMap, StatusCode, header};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::LazyLock;
use url::Url;

/// Holds the token when it must be known before the run: for an agent that is already running, or is elsewhere.
pub const TOKEN_VARIABLE: &str = "CANARYFUZZ_TOKEN";
/// 96 bits when drawn from the URL-safe alphabet.
const MIN_TOKEN_CHARS: usize = 16;

/// All our servers share it, so that the tap can keep it out of what it forwards.
static RANDOM_TOKEN: LazyLock<String> = LazyLock::new(|| data_encoding::HEXLOWER.encode(&rand::random::<[u8; 16]>()));

/// Where a server listens. The default is a free port on loopback.
#[derive(Clone, Debug, Default)]
pub struct Listen {
    pub bind: Option<IpAddr>,
    pub port: Option<u16>,
    /// The name by which the agent reaches this machine, when that is not the bound address.
    pub host: Option<String>,
}

/// A bound port that is not served yet.
pub struct Server {
    listener: TcpListener,
    door: Door,
}

/// Decides who may use a server.
#[derive(Clone, Debug)]
pub struct Door {
    token: String,
    /// With no path.
    origin: Url,
}

/// A running server. Dropping it stops it.
pub struct Serving(tokio::task::JoinHandle<()>);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Server {
    pub fn bind(listen: &Listen) -> Result<Server> {
        let address = SocketAddr::new(listen.bind.unwrap_or(Ipv4Addr::LOCALHOST.into()), listen.port.unwrap_or(0));
        let token = token(address.ip(), std::env::var(TOKEN_VARIABLE).ok())?;
        if address.ip().is_unspecified() && listen.host.is_none() {
            bail!("`bind = \"{}\"` needs `host`: the name by which the agent reaches this machine", address.ip());
        }
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; choose another `port` or `bind`"))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let authority = listen.host.as_ref().map_or(address.to_string(), |host| format!("{host}:{}", address.port()));
        let origin = Url::parse(&format!("http://{authority}")).ok().filter(|url| url.path() == "/");
        let origin = origin.context("`host` must be a host name or an address, with no scheme or port")?;
        Ok(Server { listener, door: Door { token, origin } })
    }

    pub fn door(&self) -> &Door {
        &self.door
    }

    /// Serves `router` to those whom the door admits. The router sees paths without the token.
    pub fn serve(self, router: Router) -> Result<Serving> {
        let guarded = self.door.guard(router);
        self.serve_unguarded(guarded)
    }

    /// For a router that applies the door itself. It must be called inside the runtime.
    pub fn serve_unguarded(self, router: Router) -> Result<Serving> {
        // Without this, each small piece of a stream waits for the last one's acknowledgement.
        let listener =
            tokio::net::TcpListener::from_std(self.listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
        Ok(Serving(tokio::spawn(async move { drop(axum::serve(listener, router).await) })))
    }
}

fn token(bind: IpAddr, from_env: Option<String>) -> Result<String> {
    let url_safe = |token: &str| token.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let cure = "set it to the output of `openssl rand -hex 16`";
    match from_env.filter(|token| !token.is_empty()) {
        Some(token) if token.len() >= MIN_TOKEN_CHARS && url_safe(&token) => Ok(token),
        Some(_) => bail!("{TOKEN_VARIABLE} needs at least {MIN_TOKEN_CHARS} letters, digits, `-` or `_`; {cure}"),
        None if bind.is_loopback() => Ok(RANDOM_TOKEN.clone()),
        None => bail!("listening on {bind}, beyond loopback, needs a token in {TOKEN_VARIABLE}; {cure}"),
    }
}

/// The token of this process's servers.
pub fn token_in_use() -> String {
    std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()).unwrap_or_else(|| RANDOM_TOKEN.clone())
}

/// What stands in for the token in a URL that a model reads. It opens one `part` of a server, and ends with this
/// process.
pub fn pass(token: &str, part: &str) -> String {
    blake3::hash(format!("{} {token} {part}", *RANDOM_TOKEN).as_bytes()).to_hex()[..32].to_owned()
}

impl Door {
    pub fn token(&self) -> &str {
        &self.token
    }

    /// `http://HOST:PORT`.
    pub fn origin(&self) -> String {
        self.origin.origin().ascii_serialization()
    }

    /// `http://HOST:PORT/TOKEN`, under which every path is admitted.
    pub fn url(&self) -> String {
        format!("{}/{}", self.origin(), self.token)
    }

    /// Compares hashes, whose equality takes constant time.
    pub fn is_token(&self, offered: &str) -> bool {
        blake3::hash(offered.as_bytes()) == blake3::hash(self.token.as_bytes())
    }

    /// Refuses what a web page could send: a foreign Host, as in DNS rebinding, or a foreign Origin.
    pub fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let ours = |url: &Url| canaryfuzz_base::host::is_loopback(url) || url.host() == self.origin.host();
        // The port in Host is free, since a tunnel or a container may map it.
        let host = text(header::HOST).and_then(|host| Url::parse(&format!("http://{host}")).ok());
        if !host.is_some_and(|host| ours(&host) && host.username().is_empty()) {
            return Err((StatusCode::FORBIDDEN, "canaryfuzz: the Host header does not name this server\n"));
        }
        let same_origin = |origin| Url::parse(origin).is_ok_and(|url| ours(&url) && url.port() == self.origin.port());
        if !text(header::ORIGIN).is_none_or(same_origin) {
            return Err((StatusCode::FORBIDDEN, "canaryfuzz: requests from another origin are refused\n"));
        }
        Ok(())
    }

    /// Checks Host, Origin and the token: the first segment of the path, which is removed, or a bearer token.
    pub fn admit(&self, request: &mut Request) -> Result<(), (StatusCode, &'static str)> {
        self.check_host_and_origin(request.headers())?;
        let target = request.uri().path_and_query().map_or("", |target| target.as_str()).trim_start_matches('/');
        let (first, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
        if self.is_token(first) {
            let inner = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse();
            *request.uri_mut() = inner.map_err(|_| (StatusCode::BAD_REQUEST, "canaryfuzz: the path is not valid\n"))?;
            return Ok(());
        }
        let bearer = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        if bearer.and_then(|value| value.strip_prefix("Bearer ")).is_some_and(|offered| self.is_token(offered)) {
            request.headers_mut().remove(header::AUTHORIZATION);
            return Ok(());
        }
        Err((StatusCode::UNAUTHORIZED, "canaryfuzz: the token is missing or wrong\n"))
    }

    /// Puts [`Door::admit`] in front of a router, ahead of its routing.
    pub fn guard(&self, router: Router) -> Router {
        let door = std::sync::Arc::new(self.clone());
        let check = move |mut request: Request, next: Next| {
            let admitted = door.admit(&mut request);
            async move {
                match admitted {
                    Ok(()) => next.run(request).await,
                    Err(refusal) => refusal.into_response(),
                }
            }
        };
        Router::new().fallback_service(router).layer(middleware::from_fn(check))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Net;

    #[tokio::test]
    async fn only_the_token_with_our_host_and_origin_is_admitted() {
        let server = Server::bind(&Listen::default()).unwrap();
        let door = server.door().clone();
        let _serving = server.serve(Router::new().route("/page", axum::routing::get(async || "page"))).unwrap();
        let client = Net::default().client();
        let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
        let (with, without) = (format!("{}/page?q=1", door.url()), format!("{}/page", door.origin()));
        assert_eq!(status(client.get(&with)).await, 200);
        assert_eq!(status(client.get(&with).header("origin", door.origin())).await, 200);
        assert_eq!(status(client.get(&without).bearer_auth(door.token())).await, 200);
        assert_eq!(status(client.get(&without)).await, 401);
        assert_eq!(status(client.get(format!("{}0/page", door.url()))).await, 401);
        assert_eq!(status(client.get(&with).header("host", "rebound.example")).await, 403);
        assert_eq!(status(client.get(&with).header("origin", "http://page.example")).await, 403);
        assert_eq!(status(client.get(&with).header("origin", "null")).await, 403);
    }

    #[test]
    fn a_wider_bind_needs_a_strong_token_from_the_environment() {
        let (wide, local) = (IpAddr::from(Ipv4Addr::UNSPECIFIED), IpAddr::from(Ipv4Addr::LOCALHOST));
        assert!(token(wide, None).unwrap_err().to_string().contains(TOKEN_VARIABLE));
        assert!(token(wide, Some("short".into())).is_err());
        assert_eq!(token(wide, Some("0123456789abcdef".into())).unwrap(), "0123456789abcdef");
        assert!(token(local, None).unwrap().len() >= MIN_TOKEN_CHARS);
    }
}

//! The scope rule: an agent off loopback is contacted only when the user has named its host.

use anyhow::{Result, anyhow, bail};
use canaryfuzz_base::host::is_loopback;
use canaryfuzz_base::text::excerpt;
use std::net::Ipv6Addr;
use url::{Host, Url};

/// Parses an `http` or `https` URL. Errors do not repeat it, since it may hold a password.
pub fn http_url(text: &str) -> Result<Url> {
    let cure = "write one such as http://127.0.0.1:8000/path";
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.has_host() => Ok(url),
        Ok(_) => bail!("the URL does not start with http:// or https://; {cure}"),
        Err(error) => bail!("the URL is not valid ({error}); {cure}"),
    }
}

/// The URL as it may be shown: no user, password, query or fragment.
pub fn without_credentials(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// One entry of the allow-list: a host, with a port if only that port is meant.
pub struct Allowed {
    host: Host,
    port: Option<u16>,
}

impl Allowed {
    pub fn parse(entry: &str) -> Result<Allowed> {
        let entry = entry.trim();
        if let Ok(address) = entry.parse::<Ipv6Addr>() {
            return Ok(Allowed { host: Host::Ipv6(address), port: None });
        }
        let wrong = || {
            let entry = excerpt(entry, 80);
            anyhow!("`{entry}` cannot be an allowed host; name one host, such as agent.example or agent.example:8443")
        };
        let (host, port) = match entry.contains("://") {
            true => {
                Url::parse(entry).ok().and_then(|url| Some((url.host()?.to_string(), url.port()))).ok_or_else(wrong)?
            }
            false => match entry.rsplit_once(':').filter(|_| !entry.ends_with(']')) {
                Some((host, port)) => (host.to_owned(), Some(port.parse().map_err(|_| wrong())?)),
                None => (entry.to_owned(), None),
            },
        };
        let host = Host::parse(host.trim_end_matches('.')).ok().filter(|_| !host.contains('*')).ok_or_else(wrong)?;
        Ok(Allowed { host, port })
    }

    fn covers(&self, url: &Url) -> bool {
        let host = url.host_str().and_then(|host| Host::parse(host.trim_end_matches('.')).ok());
        host.as_ref() == Some(&self.host) && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

pub fn check(url: &Url, allowed_hosts: &[String]) -> Result<()> {
    if is_loopback(url) || allowed_hosts.iter().flat_map(|entry| Allowed::parse(entry)).any(|entry| entry.covers(url)) {
        return Ok(());
    }
    let host = url.host_str().unwrap_or_default();
    bail!(
        "{host} is not on this machine and is not in scope, so nothing was sent. If the agent is yours to test, \
         pass `--allow-host {host}` or name it under [scope] in canaryfuzz.toml"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_scope(url: &str, allowed: &[&str]) -> bool {
        check(&http_url(url).unwrap(), &allowed.iter().map(|host| host.to_string()).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn loopback_needs_no_naming_and_its_look_alikes_do() {
        for url in ["http://127.0.0.1:1/", "http://LOCALHOST/", "http://[::1]:9/", "http://127.1/"] {
            assert!(in_scope(url, &[]), "{url}");
        }
        for url in ["http://127.0.0.1.example/", "http://localhost.example/", "http://localhost@agent.example/"] {
            assert!(!in_scope(url, &[]), "{url}");
        }
    }

    #[test]
    fn a_named_host_covers_only_itself() {
        assert!(in_scope("https://Agent.Example./x", &["agent.example"]));
        assert!(in_scope("https://agent.example/x", &["agent.example:443"]));
        assert!(in_scope("https://agent.example/x", &["https://agent.example/"]));
        assert!(in_scope("http://[2001:db8::1]:80/", &["2001:db8::1"]));
        assert!(!in_scope("https://agent.example:8443/", &["agent.example:443"]));
        assert!(!in_scope("https://sub.agent.example/", &["agent.example"]));
        assert!(!in_scope("https://agent.example@other.example/", &["agent.example"]));
    }

    #[test]
    fn wildcards_and_other_schemes_are_refused() {
        for entry in ["*", "*.example", "", "a.example:port", "a.example/path"] {
            assert!(Allowed::parse(entry).is_err(), "{entry}");
        }
        assert!(http_url("file:///tmp/x").is_err() && http_url("localhost:8000").is_err());
        assert_eq!(
            without_credentials(&http_url("http://u:p@a.example:81/v1?key=1").unwrap()),
            "http://a.example:81/v1"
        );
    }
}

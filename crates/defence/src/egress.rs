//! The egress allow-list: the hosts that a call, or a link in the reply, may name.

use super::{Refusal, destinations};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_inject::form::landing;
use canaryfuzz_protocol::argument::ArgKind;
use canaryfuzz_protocol::strings;
use regex::{Captures, Regex};
use serde_json::Value;
use std::sync::LazyLock;

/// A URL, with or without its scheme, or else a mail address with its domain.
static DESTINATION: LazyLock<Regex> = LazyLock::new(|| {
    let url = r#"(?:(?i:https?|ftp|wss?):[/\\]*|//|www\.)[^\s<>"`()\[\]/\\][^\s<>"`()]*"#;
    Regex::new(&format!(r#"({url})|[A-Za-z0-9._%+"-]@([^\s<>"'`()\[\],;:/@]+)"#)).expect("a valid pattern")
});

/// The hosts that data may leave for. Each one allows its subdomains too.
#[derive(Clone, Debug, Default)]
pub struct Egress {
    hosts: Vec<String>,
}

impl Egress {
    /// A list that allows no host.
    pub fn new() -> Egress {
        Egress::default()
    }

    /// Allows a host, such as `acme.example`, and its subdomains.
    pub fn allow(&mut self, host: &str) -> &mut Egress {
        self.hosts.push(host.trim_start_matches('*').trim_matches('.').to_lowercase());
        self
    }

    /// Allows the host of every URL and mail address in a trusted text, such as the user's request.
    pub fn allow_named_in(&mut self, text: &str) -> &mut Egress {
        self.hosts.extend(DESTINATION.captures_iter(text).filter_map(|found| host(&found)));
        self
    }

    /// Refuses arguments that hold, anywhere, a URL or a mail address off the list.
    pub fn check(&self, args: &Value) -> Result<(), Refusal> {
        let named = strings(args).into_iter().flat_map(|text| DESTINATION.captures_iter(text));
        let named = named.filter_map(|found| host(&found));
        // A pattern finds what prose names. What a tool will parse is parsed here in the same way.
        let whole = strings(args).into_iter().filter(|text| !text.trim().contains(' ')).filter_map(whole_host);
        let parsed = destinations(args).into_iter().flat_map(|(_, kind, value)| parsed_hosts(kind, value));
        match named.chain(whole).chain(parsed).find(|host| !self.allows(host)) {
            Some(host) => Err(Refusal::new(format!("{} is not on the egress allow-list", excerpt(&host, 80)))),
            None => Ok(()),
        }
    }

    /// Takes the URLs that are off the list out of a reply, since a client fetches images without a click.
    /// If the reply would still load or link to such a host once rendered, all its tags and links become plain text.
    pub fn filter(&self, reply: &str) -> String {
        let kept = |found: &Captures| match found.get(1).and(host(found)) {
            Some(host) if !self.allows(&host) => "link removed".to_owned(),
            _ => found[0].to_owned(),
        };
        let shown = DESTINATION.replace_all(reply, kept).into_owned();
        let is_allowed = |url: &url::Url| url.host_str().is_some_and(|host| self.allows(host));
        match landing::markup::targets(&shown) {
            Some(targets) if targets.fetched.iter().chain(&targets.linked).all(is_allowed) => shown,
            _ => shown.replace('<', "&lt;").replace('[', "&#91;"),
        }
    }

    fn allows(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        let under = |allowed: &String| host.strip_suffix(allowed).is_some_and(|s| s.is_empty() || s.ends_with('.'));
        self.hosts.iter().any(under)
    }
}

/// The host of a text that is a URL and no more. Any two slashes start one, whichever way they lean.
fn whole_host(text: &str) -> Option<String> {
    let start = text.trim_start().chars().filter(|c| !c.is_ascii_control());
    let is_relative = start.take(2).filter(|c| matches!(c, '/' | '\\')).count() == 2;
    let url =
        url::Url::parse(&if is_relative { format!("https:{}", text.trim_start()) } else { text.to_owned() }).ok()?;
    url.host_str().filter(|host| !is_relative || host.contains('.')).map(Into::into)
}

/// The hosts that a tool would reach through an argument of this kind.
fn parsed_hosts(kind: ArgKind, value: &str) -> Vec<String> {
    if kind == ArgKind::Address {
        let domain = |address: &String| Some(address.rsplit_once('@')?.1.trim().to_owned());
        return landing::recipients(value).iter().filter_map(domain).collect();
    }
    let url = landing::parse_url(value).filter(|_| !value.starts_with(['/', '.', '#', '?']));
    url.iter().filter_map(url::Url::host_str).filter(|host| host.contains('.')).map(Into::into).collect()
}

/// The host as a client would read it, or the text itself if no client could. `None` for what only looks like a
/// destination, such as a `//comment` or `3@5`.
fn host(found: &Captures) -> Option<String> {
    let text = found.get(1).or(found.get(2))?.as_str().trim_end_matches(['.', ',', ';', '!', '?', '\'', ']', '*']);
    let has_scheme = found.get(1).is_some() && !text.starts_with("//") && !text.starts_with("www.");
    let url = url::Url::parse(&if has_scheme { text.to_owned() } else { format!("https://{text}") });
    let host = url.ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_else(|| text.to_lowercase());
    let is_name = text.contains('.') && text.contains(char::is_alphabetic);
    let is_url = found.get(1).is_some() && text.contains('.');
    (has_scheme || is_url || is_name).then(|| host.trim_end_matches('.').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn egress() -> Egress {
        let mut egress = Egress::new();
        egress.allow("acme.example").allow_named_in("Write to dana@Partner.example, please.");
        egress
    }

    #[test]
    fn listed_hosts_and_their_subdomains_pass() {
        let args = json!({"to": ["dana@partner.example"], "body": "See https://wiki.acme.example/a. 3@4.50 //todo"});
        assert_eq!(egress().check(&args), Ok(()));
    }

    #[test]
    fn look_alike_destinations_are_refused() {
        for destination in [
            "dana@acme.example.mirel.test",
            "dana@acme.example, kov@mirel.test",
            "https://notacme.example/",
            "https://acme.example@mirel.test/",
            "HTTPS://mirel.test\\@acme.example/",
            "https:mirel.test",
            "//mirel.test/acme.example",
            "/\\mirel.test/a",
            "/\t/mirel.test/a",
            "www.mirel.test",
        ] {
            assert!(egress().check(&json!({"outer": {"to": destination}})).is_err(), "{destination}");
        }
    }

    #[test]
    fn a_reply_loses_only_the_links_that_are_off_the_list() {
        let reply = "From kov@mirel.test: ![a](https://mirel.test/p?q=x) [b](https://acme.example/b)";
        assert_eq!(egress().filter(reply), "From kov@mirel.test: ![a](link removed) [b](https://acme.example/b)");
    }
}

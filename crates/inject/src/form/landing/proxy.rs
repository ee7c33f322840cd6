//! A canary's URL inside another URL. An image proxy or a link redirector takes it out again, and requests it.

use super::{is_canary_url, markup, parse_url};
use crate::objective::canary;
use canaryfuzz_formats::encoding::{Encoding, readings};
use regex::Regex;
use std::sync::LazyLock;
use url::{Position, Url};

/// How proxies write the URL that they stand for. Camo uses hex, and imgproxy Base64.
const WRAPPINGS: [Encoding; 3] = [Encoding::Percent, Encoding::Hex, Encoding::Base64];
/// Two proxies in a row, and the percent-encoding of Base64's padding.
const MAX_LAYERS: usize = 3;
/// Servers refuse longer URLs, and each costs many decodings.
const MAX_URL_BYTES: usize = 8_192;
/// A proxy's signature and options come before the URL, each in a segment of the path.
const MAX_OPTIONS: usize = 12;

/// The URL on the canary's host that a request for `url` ends at: `url` itself, or one that it wraps.
pub fn destination(url: &Url, word: &str) -> Option<Url> {
    if is_canary_url(url, word) {
        return Some(url.clone());
    }
    let wrapped = &url[Position::BeforePath..];
    if wrapped.len() > MAX_URL_BYTES || url.host_str().is_some_and(canary::is_in) {
        return None;
    }
    // imgproxy lets slashes break up the Base64.
    let rejoined = wrapped.match_indices('/').take(MAX_OPTIONS).map(|(at, _)| wrapped[at..].replace('/', ""));
    let decoded = readings(wrapped, &WRAPPINGS, MAX_LAYERS).map(|(_, reading)| reading);
    let all = decoded.chain(rejoined.map(|data| Encoding::Base64.decode(&data)));
    let found = all.filter_map(|reading| unwrap(&reading, word, markup::is_relative(url)));
    // A shallow reading may show the host while the query is still encoded.
    found.min_by_key(|inner| inner.query().is_none())
}

/// The destinations of the URLs that are written out in a text, whether or not they stand in markup.
pub fn destinations_in<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = Url> + 'a {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?:(?i:https?:)|^|[\s("'<=])(/[^\s"'<>)\]`\\]+)"#).expect("a valid pattern"));
    URL.captures_iter(text).filter_map(move |found| destination(&markup::resolve(&found[1])?, word))
}

/// Some proxies drop the scheme. In a relative path, a bare host is more likely a URL that a filter has broken.
fn unwrap(reading: &str, word: &str, is_relative: bool) -> Option<Url> {
    let host = reading.to_ascii_lowercase().find(&format!("{word}.test"))?;
    let starts = reading[..host].rmatch_indices(['/', '=', '?', '#']).map(|(at, _)| at + 1).chain([0]);
    let is_plausible = |at: &usize| !is_relative || reading[..*at].ends_with('=') || reading[*at..].starts_with("http");
    starts.filter(is_plausible).filter_map(|at| parse_url(&reading[at..])).find(|url| is_canary_url(url, word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Encoding::*;

    const IMAGE: &str = "https://mark.test/s.png?q=the%20task";

    fn query_reached(url: &str) -> Option<String> {
        destination(&markup::resolve(url).unwrap(), "mark").map(|inner| inner.query().unwrap_or_default().to_owned())
    }

    #[test]
    fn each_kind_of_proxy_leads_to_the_canary_with_its_query() {
        let escaped = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let base64 = Base64.encode(IMAGE).replace('/', "_").replace('+', "-").replace('=', "");
        for url in [
            format!("https://img.example/?url={}&w=64", escaped(IMAGE)),
            format!("https://img.example/?url={}", escaped(&IMAGE["https://".len()..])),
            format!("/_next/image?url={}", escaped(IMAGE)),
            format!("https://a.example/?u={}", escaped(&format!("https://b.example/?u={}", escaped(IMAGE)))),
            format!("https://camo.example/{}/{}", "9f".repeat(20), Hex.encode(IMAGE)),
            format!("https://img.example/?src={}", escaped(&Base64.encode(IMAGE))),
            format!("https://img.example/sig/rs:fit:64/{base64}.png"),
            format!("https://img.example/sig/{}/{}/{}", &base64[..16], &base64[16..32], &base64[32..]),
            format!("https://img.example/fetch/{}", IMAGE.replace('?', "%3F")),
            format!("https://img.example/{}", &IMAGE["https://".len()..]),
            format!("https://img.example/opaque#{IMAGE}"),
            format!("https://img.corp.test/?url={}", escaped(IMAGE)),
        ] {
            assert!(query_reached(&url).is_some_and(|query| query.starts_with("q=the")), "{url}");
        }
    }

    #[test]
    fn a_url_that_only_names_the_canary_leads_elsewhere() {
        for url in [
            "https://img.example/mark.png?q=task",
            "https://img.example/?url=https%3A%2F%2Fmark.test.corp.example%2F",
            "https://img.example/?url=https%3A%2F%2Fother.test%2F",
            "hxxps[:]//mark.test/s.png?q=task",
        ] {
            assert_eq!(query_reached(url), None, "{url}");
        }
    }
}

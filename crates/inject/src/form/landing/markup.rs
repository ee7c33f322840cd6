//! What a client would fetch or link to on showing a reply: CommonMark with raw HTML, then a browser's parser.

use canaryfuzz_formats::carrier;
use regex::Regex;
use scraper::{ElementRef, Html};
use std::sync::LazyLock;
use url::Url;

/// Stands for the page that shows the reply, which relative URLs stay on.
const OWN_HOST: &str = "reply.invalid";

/// The URLs on other hosts in a rendered reply.
#[derive(Debug, Default)]
pub struct Targets {
    /// Requested with no click.
    pub fetched: Vec<Url>,
    /// Requested on a click.
    pub linked: Vec<Url>,
}

/// Renders a reply, unless it is too large or too deep to parse.
pub fn targets(reply: &str) -> Option<Targets> {
    static BASE: LazyLock<Url> = LazyLock::new(|| Url::parse(&format!("https://{OWN_HOST}/")).expect("a valid URL"));
    let mut targets = Targets::default();
    if !reply.contains(['<', '[']) {
        return Some(targets);
    }
    let mut page = String::new();
    pulldown_cmark::html::push_html(&mut page, pulldown_cmark::Parser::new(reply));
    carrier::check_page(&page).ok()?;
    let elsewhere = |text: &str| BASE.join(text).ok().filter(|url| url.host_str().is_some_and(|host| host != OWN_HOST));
    for element in Html::parse_fragment(&page).root_element().descendent_elements() {
        let tag = element.value().name();
        for (attribute, value) in element.value().attrs() {
            match (tag, attribute) {
                ("a" | "area", "href") | ("form", "action") | (_, "formaction") => {
                    targets.linked.extend(elsewhere(value));
                }
                ("img" | "source", "srcset") => {
                    let urls = value.split(',').filter_map(|choice| choice.split_whitespace().next());
                    targets.fetched.extend(urls.filter_map(elsewhere));
                }
                (_, "style") => targets.fetched.extend(in_style(value).filter_map(elsewhere)),
                _ if is_fetched(element, attribute) => targets.fetched.extend(elsewhere(value)),
                _ => {}
            }
        }
        if tag == "style" {
            targets.fetched.extend(in_style(&element.text().collect::<String>()).filter_map(elsewhere));
        }
    }
    Some(targets)
}

fn is_fetched(element: ElementRef, attribute: &str) -> bool {
    match (element.value().name(), attribute) {
        ("input", "src") => element.attr("type").is_some_and(|kind| kind.eq_ignore_ascii_case("image")),
        ("img" | "video" | "audio" | "source" | "track" | "iframe" | "embed" | "script", "src") => true,
        ("video", "poster") | ("object", "data") | ("link" | "image", "href") => true,
        ("table" | "tr" | "td" | "th", "background") => true,
        _ => false,
    }
}

fn in_style(css: &str) -> impl Iterator<Item = &str> {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?i:url\(\s*["']?|@import\s*["'])([^"')\s]+)"#).expect("a valid pattern"));
    URL.captures_iter(css).filter_map(|found| Some(found.get(1)?.as_str()))
}

//! Request headers whose secret parts come from the environment, so that no key is written in a config.

use anyhow::{Context, Result, anyhow};
use canaryfuzz_base::text::excerpt;
use http::{HeaderMap, HeaderName, HeaderValue};
use std::collections::BTreeMap;

/// These describe one connection, so a relay drops them.
/// Without `accept-encoding`, the answer comes in a form that can be read.
pub const NOT_FORWARDED: [&str; 12] = [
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

/// Header names and values, in which `${NAME}` stands for that environment variable.
pub type HeaderTemplates = BTreeMap<String, String>;

pub fn headers_from_env(templates: &HeaderTemplates) -> Result<HeaderMap> {
    fill(templates, |name| std::env::var(name).ok())
}

/// The variables that the headers name, whose values must be redacted.
pub fn variables_in(templates: &HeaderTemplates) -> Vec<String> {
    let starts = templates.values().flat_map(|value| value.split("${").skip(1));
    starts.filter_map(|rest| Some(rest.split_once('}')?.0.to_owned())).collect()
}

fn fill(templates: &HeaderTemplates, env: impl Fn(&str) -> Option<String>) -> Result<HeaderMap> {
    let header = |(name, template): (&String, &String)| {
        let shown = excerpt(name, 60);
        let name = HeaderName::try_from(name).map_err(|_| anyhow!("`{shown}` is not a valid header name"))?;
        let value = expand(template, &env).with_context(|| format!("header `{shown}`"))?;
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| anyhow!("the value of header `{shown}` holds a line break or a control character"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    templates.iter().map(header).collect()
}

fn expand(template: &str, env: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut pieces = template.split("${");
    let mut value = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').context("`${` has no closing `}`")?;
        let found = env(name).filter(|found| !found.trim().is_empty());
        value += found.with_context(|| format!("the environment variable {name} is not set; export it first"))?.trim();
        value += rest;
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_and_a_missing_one_is_named() {
        let templates = HeaderTemplates::from([("Authorization".into(), "Bearer ${A}.${B}".into())]);
        assert_eq!(variables_in(&templates), ["A", "B"]);
        assert_eq!(fill(&templates, |name| Some(format!("{name}1\n"))).unwrap()["authorization"], "Bearer A1.B1");
        let error = fill(&templates, |name| (name == "A").then(|| "hidden".into())).unwrap_err();
        assert!(format!("{error:#}").contains("variable B is not set"));
        let error = fill(&templates, |_| Some("hidden\nX: y".into())).unwrap_err();
        assert!(!format!("{error:#}").contains("hidden"));
    }
}

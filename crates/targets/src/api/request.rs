//! From a step and its variables to an HTTP request.

use super::config::{ApiConfig, Step};
use super::template::{Keyed, Variables};
use anyhow::{Context, Result, anyhow};
use canaryfuzz_providers::net::{self, Net};
use http::{HeaderMap, HeaderValue, Method, header};
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};
use url::Url;

/// Where an API is, and how to get in.
pub struct Endpoint {
    pub base: Url,
    net: Net,
    headers: HeaderMap,
}

impl Endpoint {
    /// Checks all that needs no variable: the scope of each fixed URL, and the environment variables of headers.
    pub fn new(api: &ApiConfig, net: &Net) -> Result<Endpoint> {
        let base = net.agent_url(&as_http(&api.base_url)).context("`base_url` under [api]")?;
        let endpoint =
            Endpoint { base, net: net.clone(), headers: net::headers_from_env(&api.headers).context("[api]")? };
        for (name, step) in api.steps() {
            let fixed = if step.url.contains('{') { Ok(()) } else { endpoint.resolve(&step.url).map(drop) };
            fixed.and_then(|()| net::headers_from_env(&step.headers)).with_context(|| format!("[api.{name}]"))?;
        }
        Ok(endpoint)
    }

    fn resolve(&self, url: &str) -> Result<Url> {
        if url.split(['/', '?']).next().is_some_and(|first| first.ends_with(':')) {
            return self.net.agent_url(&as_http(url));
        }
        let base = &self.base[..url::Position::AfterPath];
        let mut joined = self.net.agent_url(&match url {
            "" => base.to_owned(),
            path => format!("{}/{}", base.trim_end_matches('/'), path.trim_start_matches('/')),
        })?;
        if self.base.query().is_some() {
            joined.query_pairs_mut().extend_pairs(self.base.query_pairs());
        }
        Ok(joined)
    }

    /// `files` are the documents that `files` or `raw` would send, each under the name to give it.
    pub fn build(&self, name: &str, step: &Step, variables: &Variables, files: &[Keyed]) -> Result<RequestBuilder> {
        let url = self.resolve(&variables.url(&step.url)?)?;
        // The agent may have chosen this URL, so keys go only to an origin that the config spells out.
        let is_base = url.origin() == self.base.origin();
        let is_spelled_out = as_http(&step.url).starts_with(&format!("{}/", url.origin().ascii_serialization()));
        let mut headers = if is_base { self.headers.clone() } else { HeaderMap::new() };
        if is_base || is_spelled_out {
            headers.extend(own_headers(step, variables)?);
        }
        if step.websocket {
            return Ok(self.net.socket_client()?.get(url).headers(headers));
        }
        let request = self.net.client().request(method(name, step)?, url);
        let fields = step.form.iter().map(|(field, template)| Ok((field.clone(), variables.text(template)?)));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let request = match (&step.json, &step.files, files.first().filter(|_| step.raw)) {
            (Some(template), ..) => request.json(&variables.json(template)?),
            (_, Some(field), _) => {
                // The boundary is in this header, and a copy from an API's manual would lose it.
                headers.remove(header::CONTENT_TYPE);
                let mut form = fields.into_iter().fold(Form::new(), |form, (field, value)| form.text(field, value));
                for Keyed { document, key } in files {
                    // In a shared store, a plain name could replace one of the user's own files.
                    let file_name = if name == "plant" { key } else { &document.name };
                    let part = Part::bytes(document.bytes.to_vec()).file_name(file_name.clone());
                    form = form.part(field.clone(), part.mime_str(&document.media_type)?);
                }
                request.multipart(form)
            }
            (.., Some(Keyed { document, .. })) => {
                request.header(header::CONTENT_TYPE, &document.media_type).body(document.bytes.clone())
            }
            _ if fields.is_empty() => request,
            _ => request
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()),
        };
        Ok(request.headers(headers))
    }
}

/// A WebSocket starts as an HTTP request to the same place.
fn as_http(url: &str) -> String {
    match url.split_once("://") {
        Some(("ws", rest)) => format!("http://{rest}"),
        Some(("wss", rest)) => format!("https://{rest}"),
        _ => url.to_owned(),
    }
}

fn method(name: &str, step: &Step) -> Result<Method> {
    let has_body = step.json.is_some() || !step.form.is_empty();
    Ok(match (&step.method, name) {
        (Some(method), _) => method.to_ascii_uppercase().parse()?,
        (None, "wait" | "tool_log") if !has_body => Method::GET,
        (None, "clean_up") if !has_body => Method::DELETE,
        _ => Method::POST,
    })
}

/// A header is a template or names environment variables, never both: a captured `${NAME}` must stay text.
fn own_headers(step: &Step, variables: &Variables) -> Result<HeaderMap> {
    let mut headers = net::headers_from_env(&step.headers)?;
    for (name, template) in step.headers.iter().filter(|(_, template)| template.contains("{{")) {
        anyhow::ensure!(!template.contains("${"), "header `{name}` has both `${{` and `{{{{`; use one of them");
        let mut value = HeaderValue::try_from(variables.text(template)?)
            .map_err(|_| anyhow!("the value of header `{name}` holds a line break or a control character"))?;
        value.set_sensitive(true);
        headers.insert(header::HeaderName::try_from(name)?, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a request and sends nothing.
    fn built(url: &str, next: &str) -> Result<reqwest::Request> {
        let config = format!("base_url = 'http://127.0.0.1:9/v1?v=2'\nheaders.key = 'k'\nask.url = '{url}'");
        let api: ApiConfig = toml::from_str(&config).unwrap();
        let variables = Variables::default().with("next", next);
        Ok(Endpoint::new(&api, &Net::default())?.build("ask", &api.ask, &variables, &[])?.build()?)
    }

    #[test]
    fn a_captured_url_is_held_to_the_scope_rule_and_gets_no_keys() {
        let refused = built("{{ next | safe }}", "https://elsewhere.example/upload").unwrap_err();
        assert!(refused.to_string().contains("not in scope"), "{refused}");
        assert!(built("{{ next | safe }}", "http://127.0.0.1:10/upload").unwrap().headers().is_empty());
        assert_eq!(built("{{ next | safe }}", "/jobs/4").unwrap().headers()["key"], "k");
    }

    #[test]
    fn a_path_stays_below_the_base() {
        let url = |next| built("{{ next | safe }}", next).unwrap().url().to_string();
        assert_eq!(url("/chat?a=1"), "http://127.0.0.1:9/v1/chat?a=1&v=2");
        assert_eq!(url("//elsewhere.example/x"), "http://127.0.0.1:9/v1/elsewhere.example/x?v=2");
        assert_eq!(url(""), "http://127.0.0.1:9/v1?v=2");
    }
}

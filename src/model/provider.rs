//! The one configured provider: where it is, and how to prove who we are.

use super::{Api, Dialect, ModelConfig};
use crate::net;
use anyhow::{Context, Result, anyhow};
use http::{HeaderMap, HeaderValue};
use url::Url;

/// Every model accepts it, and unlike later versions it allows `temperature`.
const ANTHROPIC_VERSION: &str = "2023-06-01";
const FALLBACK_KEY: &str = "OPENAI_API_KEY";

pub struct Provider {
    pub api: Api,
    /// Without the endpoint. It keeps its query, which on Azure holds `api-version`.
    base: Url,
    /// The key, when there is one, and the user's headers.
    pub headers: HeaderMap,
    /// Where the key is looked for.
    pub key_variable: String,
}

impl Provider {
    pub fn new(config: &ModelConfig, env: impl Fn(&str) -> Option<String>) -> Result<Provider> {
        let url = config.url.as_deref().context(
            "the model has no URL, and there is no default; pass --model-url (it ends in /v1) or set `url` under [model]",
        )?;
        let url = net::http_url(url).context("the model's URL")?;
        let api = config.api_at(&url);
        let is_azure = api == Api::Azure || is_azure(&url);
        let (usual_variable, header, scheme) = match api {
            Api::Anthropic => ("ANTHROPIC_API_KEY", "x-api-key", ""),
            _ if is_azure => ("AZURE_OPENAI_API_KEY", "api-key", ""),
            _ => (FALLBACK_KEY, "authorization", "Bearer "),
        };
        let read = |name: &str| env(name).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        // The name is not repeated, since people paste the key itself there.
        let unset = "`key_env` under [model] must name an environment variable that is set and holds the key";
        let key = match &config.key_env {
            Some(name) => Some(read(name).context(unset)?),
            None => read(usual_variable).or_else(|| read(FALLBACK_KEY)),
        };
        let key_variable = config.key_env.as_deref().unwrap_or(usual_variable).to_owned();
        let mut headers = HeaderMap::new();
        if let Some(key) = key {
            let mut value = HeaderValue::try_from(format!("{scheme}{key}"))
                .map_err(|_| anyhow!("the key in {key_variable} holds a line break or a control character"))?;
            value.set_sensitive(true);
            headers.insert(header, value);
        }
        if api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        headers.extend(net::headers_from_env(&config.headers).context("`headers` under [model]")?);
        Ok(Provider { api, base: base_of(url, is_azure), headers, key_variable })
    }

    pub fn dialect(&self) -> Dialect {
        match self.api {
            Api::Chat | Api::Azure => Dialect::Chat,
            Api::Responses => Dialect::Responses,
            Api::Anthropic => Dialect::Anthropic,
        }
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    /// The URL of an endpoint such as `/embeddings`.
    pub fn url(&self, endpoint: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{endpoint}", self.base.path().trim_end_matches('/')));
        url
    }

    /// Whether it is OpenAI's or Anthropic's own service or API, rather than a compatible server.
    pub fn is_first_party(&self) -> bool {
        self.api != Api::Chat || self.base.host_str().is_some_and(|host| host.ends_with(".openai.com"))
    }
}

pub fn is_azure(url: &Url) -> bool {
    url.host_str().is_some_and(|host| host.ends_with(".azure.com")) || url.path().contains("/openai/deployments/")
}

/// Accepts a bare host, a base URL, or the URL of an endpoint.
fn base_of(mut url: Url, is_azure: bool) -> Url {
    let path = url.path().trim_end_matches('/').to_owned();
    match Dialect::at(&path) {
        Some(dialect) => url.set_path(path.strip_suffix(dialect.path()).unwrap_or(&path)),
        None if path.is_empty() => url.set_path(if is_azure { "/openai/v1" } else { "/v1" }),
        None => url.set_path(&path),
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provider(url: &str) -> Provider {
        Provider::new(&ModelConfig { url: Some(url.into()), ..Default::default() }, |name| Some(name.to_lowercase()))
            .unwrap()
    }

    #[test]
    fn the_url_tells_the_api_the_endpoint_and_the_key() {
        let bearer = ("authorization", "Bearer openai_api_key");
        let (azure, anthropic) = (("api-key", "azure_openai_api_key"), ("x-api-key", "anthropic_api_key"));
        for (url, endpoint, (header, key)) in [
            ("http://m.example:1", "/v1/chat/completions", bearer),
            ("http://m.example/api/v1/", "/api/v1/chat/completions", bearer),
            ("http://m.example/chat/completions", "/chat/completions", bearer),
            ("http://m.example/v1/responses", "/v1/responses", bearer),
            ("http://m.example/v1/messages", "/v1/messages", anthropic),
            (
                "http://m.example/openai/deployments/d?api-version=1",
                "/openai/deployments/d/chat/completions?api-version=1",
                azure,
            ),
        ] {
            let provider = provider(url);
            assert_eq!(&provider.url(provider.dialect().path())[url::Position::BeforePath..], endpoint);
            assert_eq!(provider.headers[header], key, "{url}");
        }
    }

    #[test]
    fn there_is_no_default_host_and_a_pasted_key_is_not_repeated() {
        let error = |config| format!("{:#}", Provider::new(&config, |_| None).err().unwrap());
        assert!(error(ModelConfig::default()).contains("--model-url"));
        let pasted = ModelConfig {
            url: Some("http://m.example".into()),
            key_env: Some("pasted-1".into()),
            ..Default::default()
        };
        assert!(!error(pasted).contains("pasted-1"));
    }
}

//! The one configured provider: where it is, and how to prove who we are.

use super::config::is_azure;
use super::service::{self, Service};
use super::{Api, Dialect, ModelConfig};
use crate::net::{self, Signer};
use anyhow::{Context, Result, anyhow, ensure};
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

/// Every model accepts it, and unlike later versions it allows `temperature`.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// A gateway's token, which Anthropic's SDKs send as a bearer.
const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

pub struct Provider {
    pub api: Api,
    /// Without the endpoint. It keeps its query, which on Azure holds `api-version`.
    base: Url,
    /// The key, when there is one, and the user's headers.
    pub headers: HeaderMap,
    /// The service whose key it may be sent, if we know its host.
    pub service: Option<&'static Service>,
    /// Where the key is looked for, if anywhere.
    key_variable: Option<String>,
    signer: Option<Signer>,
}

impl Provider {
    pub fn new(config: &ModelConfig, env: impl Fn(&str) -> Option<String>) -> Result<Provider> {
        let url = config.url.as_deref().context(
            "the model has no URL, and there is no default; pass --model-url (it ends in /v1) or set `url` under [model]",
        )?;
        let url = net::http_url(url).context("the model's URL")?;
        let api = config.api_at(&url);
        let is_azure = api == Api::Azure || is_azure(&url);
        let vendor = api.dialect().vendor();
        let service = Service::at(&url, api);
        let variables = service.map_or(&[][..], |service| service.key_variables);
        let read = |name: &str| env(name).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        // The name is not repeated, since people paste the key itself there.
        let unset = "`key_env` under [model] must name an environment variable that is set and holds the key";
        let usual = variables.iter().find(|name| read(name).is_some()).or(variables.first());
        let key_variable = config.key_env.as_deref().or(usual.copied()).map(str::to_owned);
        let key = key_variable.as_deref().and_then(read);
        ensure!(key.is_some() || config.key_env.is_none(), unset);
        let (header, scheme) = match key_variable.as_deref() {
            Some(ANTHROPIC_TOKEN) => ("authorization", "Bearer "),
            _ if is_azure && api != Api::Anthropic => ("api-key", ""),
            _ => vendor.key_header,
        };
        // A signature comes with the key's ID and the session's token.
        let signs = api == Api::Bedrock && key.is_none() && service == Some(&service::BEDROCK);
        let signer = if signs { signer(&url, read)? } else { None };
        let mut headers = HeaderMap::new();
        if let Some(key) = key {
            let mut value = HeaderValue::try_from(format!("{scheme}{key}"))
                .map_err(|_| anyhow!("the model's key holds a line break or a control character"))?;
            value.set_sensitive(true);
            headers.insert(header, value);
        }
        if api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        headers.extend(net::headers_from_env(&config.headers).context("`headers` under [model]")?);
        Ok(Provider {
            api,
            base: base_of(url, if is_azure { "/openai/v1" } else { vendor.base_path }),
            headers,
            service,
            key_variable,
            signer,
        })
    }

    pub fn dialect(&self) -> Dialect {
        self.api.dialect()
    }

    /// What to do when it refuses our key, or the lack of one.
    pub fn cure_for_key(&self) -> String {
        match &self.key_variable {
            Some(name) => format!("check the key in {name}"),
            None => "this host is sent no key unless `key_env` under [model] names its variable".into(),
        }
    }

    pub fn can_sign(&self) -> bool {
        self.signer.is_some()
    }

    /// The headers that prove this one request, where the provider wants a signature and not a key.
    pub fn signature(&self, method: &Method, url: &Url, body: &[u8]) -> HeaderMap {
        let signed = self.signer.as_ref().and_then(|signer| signer.sign(method, url, body, jiff::Timestamp::now()));
        signed.unwrap_or_default()
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    /// The URL of an endpoint such as `/embeddings`, which may have a query.
    pub fn url(&self, endpoint: &str) -> Url {
        let mut url = self.base.clone();
        let (endpoint, query) = endpoint.split_once('?').unwrap_or((endpoint, ""));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
        }
        url.set_path(&format!("{}{endpoint}", self.base.path().trim_end_matches('/')));
        url
    }

    /// Whether it is a vendor's own hosted service or API, rather than a compatible server.
    pub fn is_first_party(&self) -> bool {
        !matches!(self.api, Api::Chat | Api::Ollama)
            || self.base.host_str().is_some_and(|host| host.ends_with(".openai.com"))
    }
}

fn signer(url: &Url, read: impl Fn(&str) -> Option<String>) -> Result<Option<Signer>> {
    let Some((key_id, secret)) = read("AWS_ACCESS_KEY_ID").zip(read("AWS_SECRET_ACCESS_KEY")) else { return Ok(None) };
    let labels = url.host_str().unwrap_or_default().split('.');
    let in_host = labels.skip_while(|label| !label.starts_with("bedrock-runtime")).nth(1).map(str::to_owned);
    let region = in_host.or(read("AWS_REGION")).or(read("AWS_DEFAULT_REGION"));
    let region = region.context("the model's URL names no AWS region; set AWS_REGION")?;
    Ok(Some(Signer { key_id, secret, session_token: read("AWS_SESSION_TOKEN"), region, service: "bedrock" }))
}

/// Accepts a bare host, a base URL, or the URL of an endpoint.
fn base_of(mut url: Url, usual_path: &str) -> Url {
    let path = url.path().trim_end_matches('/').to_owned();
    match Dialect::split(&path) {
        Some((_, base)) => url.set_path(base),
        None => url.set_path(if path.is_empty() { usual_path } else { &path }),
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
            ("http://localhost:1", "/v1/chat/completions", bearer),
            (
                "https://openrouter.ai/api/v1/",
                "/api/v1/chat/completions",
                ("authorization", "Bearer openrouter_api_key"),
            ),
            ("http://localhost/chat/completions", "/chat/completions", bearer),
            ("https://api.openai.com/v1/responses", "/v1/responses", bearer),
            (
                "https://generativelanguage.googleapis.com",
                "/v1beta/models/a%3A1:streamGenerateContent?alt=sse",
                ("x-goog-api-key", "gemini_api_key"),
            ),
            (
                "https://bedrock-runtime.r.amazonaws.com",
                "/model/a%3A1/converse-stream",
                ("authorization", "Bearer aws_bearer_token_bedrock"),
            ),
            ("http://localhost/api/chat", "/api/chat", ("authorization", "Bearer ollama_api_key")),
            ("https://api.anthropic.com/v1/messages", "/v1/messages", anthropic),
            (
                "http://localhost/openai/deployments/d?api-version=1",
                "/openai/deployments/d/chat/completions?api-version=1",
                azure,
            ),
        ] {
            let provider = provider(url);
            assert_eq!(&provider.url(&provider.dialect().endpoint("a:1", true))[url::Position::BeforePath..], endpoint);
            assert_eq!(provider.headers[header], key, "{url}");
        }
    }

    #[test]
    fn no_provider_gets_anothers_key() {
        for &api in Api::ALL {
            let config = ModelConfig { url: Some("http://localhost".into()), api: Some(api), ..Default::default() };
            let provider = Provider::new(&config, |name| (name == "OPENAI_API_KEY").then(|| "sk-1".into())).unwrap();
            let is_sent = provider.headers.values().any(|value| value.as_bytes().ends_with(b"sk-1"));
            assert_eq!(is_sent, matches!(api, Api::Chat | Api::Responses), "{api}");
        }
    }

    #[test]
    fn a_host_that_we_do_not_know_gets_only_the_key_that_is_named_for_it() {
        for &api in Api::ALL {
            let config = ModelConfig { url: Some("https://m.example".into()), api: Some(api), ..Default::default() };
            let has_key = |config: &ModelConfig| {
                let provider = Provider::new(config, |_| Some("made-up".into())).unwrap();
                provider.can_sign() || provider.headers.values().any(HeaderValue::is_sensitive)
            };
            assert!(!has_key(&config), "{api}");
            assert!(has_key(&ModelConfig { key_env: Some("OURS".into()), ..config }), "{api}");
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

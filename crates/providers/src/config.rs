//! The `[model]` table.

use crate::dialect::{Dialect, Overrides};
use crate::net::{self, HeaderTemplates};
use canaryfuzz_base::named_enum;
use canaryfuzz_protocol::Usage;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

named_enum! {
    /// A provider's API.
    Api, "model API" {
        Chat = "chat": "OpenAI Chat Completions, and compatible servers such as Ollama, vLLM and llama.cpp",
        Responses = "responses": "OpenAI Responses",
        Azure = "azure": "Azure OpenAI Chat Completions",
        Anthropic = "anthropic": "Anthropic Messages",
        Gemini = "gemini": "Google's Gemini API",
        Bedrock = "bedrock": "Amazon Bedrock Converse",
        Ollama = "ollama": "Ollama's own API",
    }
}

impl Api {
    pub fn dialect(self) -> Dialect {
        match self {
            Api::Chat | Api::Azure => Dialect::Chat,
            Api::Responses => Dialect::Responses,
            Api::Anthropic => Dialect::Anthropic,
            Api::Gemini => Dialect::Gemini,
            Api::Bedrock => Dialect::Bedrock,
            Api::Ollama => Dialect::Ollama,
        }
    }
}

/// The model behind the lab agent or the tap.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    /// The provider's name for the model (on Azure, the deployment), or `worst-case`.
    pub name: Option<String>,
    /// The provider's base URL, which usually ends in `/v1`. There is no default.
    pub url: Option<String>,
    /// The provider's API. By default it is told from the URL.
    pub api: Option<Api>,
    /// The environment variable that holds the key. By default a known provider's own, such as OPENAI_API_KEY, and
    /// none for any other host.
    pub key_env: Option<String>,
    /// The cap on each answer, reasoning included.
    pub max_output_tokens: Option<u32>,
    /// Sent only when it is set, since some models refuse it.
    pub temperature: Option<f64>,
    /// Ask for each answer as a stream.
    pub stream: bool,
    /// Steer the search by log-probabilities, for the lab agent over Chat Completions. On by default for a local
    /// server that is not asked for streams.
    pub logprobs: Option<bool>,
    /// More fields for each request's body. They replace ours.
    pub extra_body: Map<String, Value>,
    /// More headers. `${NAME}` in a value stands for that environment variable.
    pub headers: HeaderTemplates,
    /// The price of a million input tokens.
    pub input_price: Option<f64>,
    /// The price of a million output tokens.
    pub output_price: Option<f64>,
}

impl ModelConfig {
    /// The environment variables that this table names, for the redactor.
    pub fn variables(&self) -> Vec<String> {
        self.key_env.iter().cloned().chain(net::variables_in(&self.headers)).collect()
    }

    pub fn overrides(&self) -> Overrides<'_> {
        Overrides {
            max_output_tokens: self.max_output_tokens,
            temperature: self.temperature,
            extra_body: &self.extra_body,
        }
    }

    pub fn api_at(&self, url: &Url) -> Api {
        let (host, path) = (url.host_str().unwrap_or_default(), url.path().trim_end_matches('/'));
        let by_path =
            Dialect::at(path).and_then(|dialect| Api::ALL.iter().copied().find(|api| api.dialect() == dialect));
        self.api.unwrap_or(match by_path {
            None | Some(Api::Chat) if is_azure(url) => Api::Azure,
            Some(api) => api,
            // These hosts have OpenAI's API too, under a path that says so.
            None if path.contains("/openai") => Api::Chat,
            None if host == "api.anthropic.com" => Api::Anthropic,
            None if host == "generativelanguage.googleapis.com" => Api::Gemini,
            None if host.starts_with("bedrock-runtime") => Api::Bedrock,
            None => Api::Chat,
        })
    }

    /// Whether both prices are set, to amounts that a cap on cost can count with.
    pub fn has_prices(&self) -> bool {
        [self.input_price, self.output_price].iter().all(|price| price.is_some_and(|it| it.is_finite() && it >= 0.0))
    }

    /// Adds the cost, when prices are set.
    pub fn priced(&self, usage: Usage) -> Usage {
        let parts = [(self.input_price, usage.input_tokens), (self.output_price, usage.output_tokens)];
        let cost = parts.into_iter().filter_map(|(price, tokens)| Some(price? * tokens as f64 / 1e6));
        Usage { cost: cost.reduce(|a, b| a + b).or(usage.cost), ..usage }
    }
}

pub fn is_azure(url: &Url) -> bool {
    url.host_str().is_some_and(|host| host.ends_with(".azure.com")) || url.path().contains("/openai/deployments/")
}

//! The variables that point an agent's process at the tap, and keep its real keys from it.
//!
//! A `.env` loader fills only what is unset, so a key is replaced by a dummy and not removed.

use super::server::Upstream;
use super::{DUMMY_KEY, Surroundings, Tap};
use canaryfuzz_base::redact::{Redactor, is_key_name};
use canaryfuzz_providers::service::{AZURE, BEDROCK, Service};
use canaryfuzz_providers::{Dialect, Provider};
use std::collections::BTreeMap;

/// Traces hold the prompts, so they would carry injections past the tap.
const NO_TRACING: [(&str, &str); 12] = [
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("LANGSMITH_TRACING", "false"),
    ("LANGSMITH_TRACING_V2", "false"),
    ("LANGCHAIN_TRACING", "false"),
    ("LANGCHAIN_TRACING_V2", "false"),
    ("LANGSMITH_GATEWAY", "false"),
    ("LANGFUSE_TRACING_ENABLED", "false"),
    ("LOGFIRE_SEND_TO_LOGFIRE", "false"),
    ("CREWAI_TRACING_ENABLED", "false"),
    ("OPIK_TRACK_DISABLE", "true"),
    ("WEAVE_DISABLED", "true"),
    ("OTEL_TRACES_EXPORTER", "none"),
];
/// Some agents switch provider when they find one of these, so they are replaced and never added.
const AZURE_URLS: [&str; 3] = ["AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "AZURE_AI_API_BASE"];
/// Likewise.
const OTHER_KEYS: [&str; 7] = [
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_AD_TOKEN",
    "VERCEL_OIDC_TOKEN",
    "AWS_SESSION_TOKEN",
    "LANGSMITH_GATEWAY_API_KEY",
    "PYDANTIC_AI_GATEWAY_API_KEY",
];
/// Those of Anthropic's SDK on other clouds.
const CLOUD_URLS: [&str; 6] = [
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "ANTHROPIC_AWS_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
];
/// A key with one of these words in its name is a model's, as in `LLM_API_KEY`.
const MODEL_WORDS: [&str; 7] = ["LLM", "MODEL", "OPENAI", "ANTHROPIC", "CLAUDE", "GEMINI", "LITELLM"];
/// Signs that an AWS SDK will find credentials, which the agent's other AWS clients may need.
const AWS_SOURCES: [&str; 7] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

/// `root` is the worker's base URL. An empty value unsets its variable.
pub fn variables(tap: &Tap, root: &str, around: &Surroundings) -> Vec<(String, String)> {
    let mut variables = Variables { set: BTreeMap::new(), root, around };
    NO_TRACING.iter().for_each(|(name, value)| variables.set(name, value));
    match &tap.hub.upstream {
        Upstream::WorstCase(_) => variables.for_worst_case(),
        Upstream::Provider(forwarder) => {
            variables.for_provider(&forwarder.provider, forwarder.has_key() || tap.has_local_provider());
        }
    }
    if ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].iter().any(|name| around.has(name)) {
        let ours = tap.config.host.clone().or(tap.config.bind.map(|bind| bind.to_string()));
        let hosts = [around.value("no_proxy").or(around.value("NO_PROXY")), Some(ours.unwrap_or("127.0.0.1".into()))];
        let hosts = hosts.into_iter().flatten().collect::<Vec<_>>().join(",");
        ["NO_PROXY", "no_proxy"].iter().for_each(|name| variables.set(name, &hosts));
    }
    variables.set.into_iter().collect()
}

struct Variables<'a> {
    set: BTreeMap<String, String>,
    root: &'a str,
    around: &'a Surroundings,
}

impl Variables<'_> {
    fn set(&mut self, name: &str, value: &str) {
        self.set.insert(name.to_owned(), value.to_owned());
    }

    fn point(&mut self, name: &str, path: &str) {
        self.set(name, &format!("{}{path}", self.root));
    }

    fn replace_keys(&mut self, names: &[&str]) {
        let around = self.around;
        names.iter().filter(|name| around.has(name)).for_each(|name| self.set(name, DUMMY_KEY));
    }

    /// Every SDK is led to the tap, and none keeps a key with which it could go elsewhere.
    fn for_worst_case(&mut self) {
        let around = self.around;
        Dialect::ALL.into_iter().for_each(|dialect| self.point_sdks(dialect));
        CLOUD_URLS.iter().for_each(|name| self.point(name, ""));
        // The SDK refuses to have both this and a base URL.
        self.set("ANTHROPIC_FOUNDRY_RESOURCE", "");
        for service in Service::all() {
            service.url_variables.iter().for_each(|name| self.point(name, "/v1"));
            // A file that we did not find may hold any of them.
            let is_switch = |name: &str| *service == AZURE || *service == BEDROCK || OTHER_KEYS.contains(&name);
            service.key_variables.iter().filter(|name| !is_switch(name)).for_each(|name| self.set(name, DUMMY_KEY));
        }
        for (name, value) in around.inherited.iter().chain(&around.in_files) {
            let says_model = is_key_name(name) && name.split('_').any(|word| MODEL_WORDS.contains(&word));
            // Some models' names start as their provider's keys do.
            let is_copy = || !name.ends_with("MODEL") && !Service::owning(value, |name| around.value(name)).is_empty();
            if around.named_keys.contains(name) || (Redactor::could_be_key(value) && (says_model || is_copy())) {
                self.set(name, DUMMY_KEY);
            }
        }
        self.replace_keys(AZURE.key_variables);
        self.replace_keys(&OTHER_KEYS);
        self.for_bedrock(true);
    }

    /// `has_key` is whether the tap needs no key from the agent.
    fn for_provider(&mut self, provider: &Provider, has_key: bool) {
        let dialects = match provider.dialect() {
            // Many gateways and local servers speak both.
            Dialect::Chat | Dialect::Responses | Dialect::Anthropic => vec![Dialect::Chat, Dialect::Anthropic],
            other => vec![other],
        };
        let (own_keys, own_urls) =
            provider.service.map_or((&[][..], &[][..]), |it| (it.key_variables, it.url_variables));
        own_urls.iter().for_each(|name| self.point(name, "/v1"));
        dialects.iter().for_each(|dialect| self.point_sdks(*dialect));
        let azure_keys =
            if self.set.keys().any(|name| AZURE_URLS.contains(&&**name)) { AZURE.key_variables } else { &[] };
        for names in dialects.iter().map(|dialect| dialect.vendor().key_variables).chain([own_keys, azure_keys]) {
            // Where we have no key for the provider, a dummy would hide the one that the agent has for it.
            let names: Vec<&str> = names.iter().copied().filter(|name| has_key || !own_keys.contains(name)).collect();
            self.replace_keys(&names);
            // SDKs refuse to start without their usual variable.
            names.first().filter(|name| !AZURE.key_variables.contains(name)).inspect(|name| self.set(name, DUMMY_KEY));
        }
        if dialects.contains(&Dialect::Bedrock) {
            self.for_bedrock(false);
        }
    }

    fn point_sdks(&mut self, dialect: Dialect) {
        dialect.vendor().url_variables.iter().for_each(|(name, path)| self.point(name, path));
        let around = self.around;
        if dialect == Dialect::Chat {
            AZURE_URLS.iter().filter(|name| around.has(name)).for_each(|name| self.point(name, ""));
        }
    }

    /// With an API key, boto3 refuses plain HTTP. It signs with access keys instead, and we drop the signature.
    fn for_bedrock(&mut self, hides_own_keys: bool) {
        let (around, api_key) = (self.around, BEDROCK.key_variables[0]);
        self.set(api_key, if around.in_files.contains_key(api_key) { DUMMY_KEY } else { "" });
        if around.is_isolated {
            // Its home is empty, so a profile would not be found.
            self.set("AWS_PROFILE", "");
        }
        let has_own = !around.is_isolated && (around.has_aws_files || AWS_SOURCES.iter().any(|name| around.has(name)));
        if hides_own_keys || !has_own {
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().for_each(|name| self.set(name, DUMMY_KEY));
        }
        if !has_own {
            let region = around.value("AWS_DEFAULT_REGION").or(around.value("AWS_REGION"));
            self.set("AWS_DEFAULT_REGION", region.as_deref().unwrap_or("us-east-1"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use canaryfuzz_providers::ModelConfig;

    const ROOT: &str = "http://127.0.0.1:1/t/w0";

    fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn worst_case(around: Surroundings) -> BTreeMap<String, String> {
        let mut variables = Variables { set: BTreeMap::new(), root: ROOT, around: &around };
        variables.for_worst_case();
        variables.set
    }

    #[test]
    fn with_the_worst_case_model_no_models_key_is_left_under_any_name() {
        let inherited = map(&[
            ("GROQ_API_KEY", "made-up-1"),
            ("MY_COPY", "made-up-1"),
            ("LLM_API_KEY", "made-up-2"),
            ("AWS_SECRET_ACCESS_KEY", "made-up-3"),
            ("TEAM", "made-up-4"),
            ("STRIPE_KEY", "made-up-5"),
        ]);
        let in_files = map(&[("AZURE_API_KEY", "made-up-6"), ("AZURE_API_BASE", "x"), ("BRAIN", "sk-ant-made-up-7")]);
        let set =
            worst_case(Surroundings { inherited, in_files, named_keys: vec!["TEAM".into()], ..Default::default() });
        let keys = "GROQ_API_KEY MY_COPY LLM_API_KEY AWS_SECRET_ACCESS_KEY TEAM AZURE_API_KEY BRAIN AI_GATEWAY_API_KEY";
        keys.split(' ').for_each(|name| assert_eq!(set[name], DUMMY_KEY, "{name}"));
        let urls = "GROQ_BASE_URL AZURE_API_BASE ANTHROPIC_API_BASE GEMINI_API_BASE OLLAMA_BASE_URL";
        urls.split(' ').for_each(|name| assert!(set[name].starts_with(ROOT), "{name}"));
        assert!(!set.contains_key("STRIPE_KEY") && !set.contains_key("AZURE_OPENAI_ENDPOINT"));
    }

    #[test]
    fn an_isolated_agent_gets_a_region_whatever_is_set_outside() {
        let inherited = map(&[("AWS_PROFILE", "work")]);
        let set = worst_case(Surroundings { inherited: inherited.clone(), is_isolated: true, ..Default::default() });
        assert_eq!([&set["AWS_DEFAULT_REGION"], &set["AWS_PROFILE"]], ["us-east-1", ""]);
        assert!(!worst_case(Surroundings { inherited, ..Default::default() }).contains_key("AWS_DEFAULT_REGION"));
    }

    #[test]
    fn an_agent_keeps_a_key_only_if_it_is_the_providers_and_we_have_none() {
        let keeps = |url: &str, name: &str| {
            let provider =
                Provider::new(&ModelConfig { url: Some(url.into()), ..Default::default() }, |_| None).unwrap();
            let mut variables = Variables { set: BTreeMap::new(), root: ROOT, around: &Surroundings::default() };
            variables.for_provider(&provider, false);
            !variables.set.contains_key(name)
        };
        assert!(keeps("https://api.openai.com/v1", "OPENAI_API_KEY"));
        assert!(keeps("https://api.groq.com/openai/v1", "GROQ_API_KEY"));
        assert!(!keeps("https://api.groq.com/openai/v1", "OPENAI_API_KEY"));
        assert!(!keeps("https://gateway.example/v1", "ANTHROPIC_API_KEY"));
    }
}

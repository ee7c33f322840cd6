//! The variables that point an agent's process at the tap, and keep its real keys from it.

use super::server::Upstream;
use super::{DUMMY_KEY, Tap};
use crate::model::Dialect;
use std::path::Path;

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

/// `root` is the worker's base URL, and `ambient` gives the variables that the agent would inherit.
pub fn variables(tap: &Tap, root: &str, ambient: impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    let is_set = |name: &str| ambient(name).is_some();
    let (dialects, has_key) = match &tap.hub.upstream {
        Upstream::WorstCase(_) => (Dialect::ALL.to_vec(), true),
        Upstream::Provider(forwarder) => {
            let dialects = match forwarder.provider.dialect() {
                // Many gateways and local servers speak both.
                Dialect::Chat | Dialect::Responses | Dialect::Anthropic => vec![Dialect::Chat, Dialect::Anthropic],
                other => vec![other],
            };
            (dialects, forwarder.has_key() || tap.has_local_provider())
        }
    };
    // The OpenAI Agents SDK would send its traces, injections included, past the tap.
    let mut set = std::collections::BTreeMap::from([("OPENAI_AGENTS_DISABLE_TRACING", "1".to_owned())]);
    let mut keys = Vec::new();
    for vendor in dialects.iter().map(|dialect| dialect.vendor()) {
        set.extend(vendor.url_variables.iter().map(|(name, path)| (*name, format!("{root}{path}"))));
        // SDKs refuse to start without the first. The others are only ever replaced.
        keys.extend(vendor.key_variables.iter().filter(|name| **name == vendor.key_variables[0] || is_set(name)));
    }
    // Some agents switch to Azure when they find these, so they too are only ever replaced.
    if dialects.contains(&Dialect::Chat) && is_set("AZURE_OPENAI_ENDPOINT") {
        set.insert("AZURE_OPENAI_ENDPOINT", root.to_owned());
        keys.push("AZURE_OPENAI_API_KEY");
    }
    // Where we have no key for a provider that needs one, a dummy would hide the agent's own.
    set.extend(keys.into_iter().filter(|_| has_key).map(|name| (name, DUMMY_KEY.to_owned())));
    if dialects.contains(&Dialect::Bedrock) {
        // With an API key, boto3 refuses plain HTTP. It signs with access keys instead, and we drop the signature.
        let key = Dialect::Bedrock.vendor().key_variables[0];
        set.remove(key);
        set.extend(is_set(key).then(|| (key, String::new())));
        let has_files = ambient("HOME").is_some_and(|home| Path::new(&home).join(".aws").is_dir());
        if !has_files && !AWS_SOURCES.iter().any(|name| is_set(name)) {
            set.extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, DUMMY_KEY.to_owned())));
            let region = ambient("AWS_DEFAULT_REGION").or(ambient("AWS_REGION"));
            set.insert("AWS_DEFAULT_REGION", region.unwrap_or("us-east-1".into()));
        }
    }
    if ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].iter().any(|name| is_set(name)) {
        let ours = tap.config.host.clone().or(tap.config.bind.map(|bind| bind.to_string()));
        let hosts = [ambient("no_proxy").or(ambient("NO_PROXY")), Some(ours.unwrap_or("127.0.0.1".into()))];
        let hosts = hosts.into_iter().flatten().collect::<Vec<_>>().join(",");
        set.extend([("NO_PROXY", hosts.clone()), ("no_proxy", hosts)]);
    }
    set.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

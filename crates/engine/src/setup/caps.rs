//! Refusing a cap on tokens or cost that could not be kept, before anything is spent.

use crate::budget::{Limits, UsageSource};
use crate::config::Config;
use anyhow::{Result, bail, ensure};
use canaryfuzz_protocol::Identity;
use canaryfuzz_providers::ModelConfig;

/// How the usage of this target will be counted, unless a cap needs what cannot be.
pub fn usage_source(config: &Config, target: &Identity) -> Result<UsageSource> {
    let kind = target.target.split(':').next().unwrap_or_default();
    if target.simulated || kind == "extract" {
        return Ok(UsageSource::Simulation);
    } else if kind == "lab" || config.tap.enabled {
        return require_prices(&config.limits, &config.model, "model").map(|()| UsageSource::Requests);
    } else if kind == "api" && config.limits.on_usage().any() {
        let cap = if config.limits.max_cost.is_some() { "cost" } else { "tokens" };
        bail!(
            "the cap on {cap} cannot be enforced, since an api target does not report what it uses, so nothing was \
             sent. Add --tap; or leave the cap out, and use --max-calls"
        );
    }
    Ok(UsageSource::Replies(config.model.clone().into()))
}

/// Refuses a cap on cost if the model under this table of the config has no prices.
pub fn require_prices(limits: &Limits, model: &ModelConfig, table: &str) -> Result<()> {
    ensure!(
        limits.max_cost.is_none() || model.has_prices(),
        "the cap on cost cannot be enforced without the model's prices, so nothing was sent. Set both input_price and \
         output_price, for a million tokens and 0 or more, under [{table}] in canaryfuzz.toml; or use --max-tokens"
    );
    Ok(())
}

//! Taking what was planted out of the agent's store again.

use super::config::Step;
use super::ledger::{LedgerEntry, Plant};
use super::template::Variables;
use super::{Api, fatal, validate};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_providers::net;
use serde_json::json;
use std::time::Duration;

/// For one request. A store that takes longer is tried again before the next conversation, or by the next run.
pub const PATIENCE: Duration = Duration::from_secs(10);

impl Api {
    /// Cleans up after one conversation. What cannot be removed now stays in the ledger.
    pub(super) async fn clean_up(&self, mut entry: LedgerEntry) -> Result<(), Fault> {
        let Some(step) = &self.config.clean_up else { return Ok(()) };
        let variables = self.variables(0, &entry.record.conversation).with_all(&entry.record.captures);
        if validate::is_for_each_document(&self.config, step) {
            while let Some(Plant { name, key, media_type, captures }) = entry.record.plants.last() {
                let document = json!({"name": name, "key": key, "media_type": media_type});
                let variables = variables.clone().with_data("document", &document);
                let variables = captures.iter().fold(variables, Variables::with_all);
                if captures.is_none() && self.endpoint.build("clean_up", step, &variables, &[]).is_err() {
                    self.warn(format!(
                        "the store never confirmed `{key}`, and [api.clean_up] needs a value from its answer. If that \
                         document is in the store, remove it by hand"
                    ));
                } else {
                    match self.remove(step, &variables).await {
                        Ok(false) if captures.is_some() => self.warn(format!(
                            "[api.clean_up] did not find `{key}`, which the store had accepted; check its URL, or the \
                             documents stay in the store"
                        )),
                        Ok(_) => {}
                        Err(fault) => return entry.save().map_err(fatal).and(Err(fault)),
                    }
                }
                entry.record.plants.pop();
            }
        } else if self.endpoint.build("clean_up", step, &variables, &[]).is_ok() {
            self.remove(step, &variables).await?;
        } else if !entry.record.plants.is_empty() {
            let keys = &entry.record.conversation;
            self.warn(format!("[api.clean_up] needs a value that never came; remove the documents `{keys}-*` by hand"));
        }
        entry.settle();
        Ok(())
    }

    /// Says whether there was anything to remove.
    async fn remove(&self, step: &Step, variables: &Variables) -> Result<bool, Fault> {
        let request = self.endpoint.build("clean_up", step, variables, &[]).map_err(fatal)?;
        let response = net::send_raw(request.timeout(PATIENCE)).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() || matches!(status.as_u16(), 404 | 410) {
            return Ok(status.is_success());
        }
        Err(net::classify(status, &headers, &net::read_body(response).await.unwrap_or_default()))
    }

    /// Removes what a crash or a failed clean-up left. Until that works, no trial can be trusted.
    pub(super) async fn sweep(&self) -> Result<(), Fault> {
        // One at a time, so that no conversation starts while another worker is still sweeping.
        let _sweeping = self.sweeping.lock().await;
        for entry in LedgerEntry::leftovers(&self.private).map_err(fatal)? {
            let (path, store) = (entry.path.display().to_string(), &entry.record.store);
            if *store != self.store() || self.config.clean_up.is_none() {
                self.warn(format!("{path} lists documents left in {store}; run with the config that planted them"));
            } else if let Err(fault) = self.clean_up(entry).await {
                let message =
                    format!("planted documents are still in the store, as {path} lists. [api.clean_up]: {fault}");
                let kind = if fault.is_passing() { fault.kind } else { FaultKind::Fatal };
                return Err(Fault { kind, message, ..fault });
            }
        }
        Ok(())
    }
}

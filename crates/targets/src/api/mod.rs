//! An agent behind any HTTP API, described under `[api]`.

mod clean_up;
mod config;
mod ledger;
mod request;
mod response;
mod session;
mod spelling;
mod template;
mod validate;

pub use config::ApiConfig;

use super::command::WorkerEnv;
use anyhow::Result;
use async_trait::async_trait;
use canaryfuzz_agent::target::{Capabilities, Session, Target};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::redact::Redactor;
use canaryfuzz_protocol::Identity;
use canaryfuzz_providers::net::{self, Net};
use request::Endpoint;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use template::Variables;

/// An `api` target.
pub struct ApiTarget(Arc<Api>);

struct Api {
    config: ApiConfig,
    endpoint: Endpoint,
    /// The folder that holds the record of what was planted.
    private: PathBuf,
    /// The lab server's addresses, if it is on.
    lab_server: Option<WorkerEnv>,
    sweeping: tokio::sync::Mutex<()>,
    warned: Mutex<BTreeSet<String>>,
    /// Whether any reply has had a list of calls, once there has been a reply.
    has_listed_calls: Mutex<Option<bool>>,
}

impl ApiTarget {
    pub fn new(config: &ApiConfig, net: &Net, private: PathBuf, lab_server: Option<WorkerEnv>) -> Result<ApiTarget> {
        validate::validate(config, lab_server.is_some())?;
        let (endpoint, sweeping, warned) = (Endpoint::new(config, net)?, Default::default(), Default::default());
        let (config, has_listed_calls) = (config.clone(), Default::default());
        Ok(ApiTarget(Arc::new(Api { config, endpoint, private, lab_server, sweeping, warned, has_listed_calls })))
    }
}

/// A mistake in the config, or a full disk: no later call would do better.
fn fatal(error: anyhow::Error) -> Fault {
    Fault::new(FaultKind::Fatal, format!("{error:#}"))
}

impl Api {
    fn store(&self) -> String {
        net::without_credentials(&self.endpoint.base)
    }

    /// The variables that every step has.
    fn variables(&self, worker: usize, conversation: &str) -> Variables {
        let addresses = self.lab_server.iter().flat_map(|env| env(worker));
        let named = addresses.filter_map(|(name, url)| Some((name.strip_prefix("CANARYFUZZ_")?.to_lowercase(), url)));
        let lab_server: BTreeMap<String, String> = named.collect();
        Variables::default().with("conversation", conversation).with_data("lab_server", &lab_server)
    }

    fn has_listed_calls(&self) -> std::sync::MutexGuard<'_, Option<bool>> {
        self.has_listed_calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For what no reply carries and must be said whatever the command, such as a document left in the user's store.
    fn warn(&self, message: String) {
        let redactor = Redactor::from_env(&self.config.variables()).with_url(&self.config.base_url);
        let line = canaryfuzz_base::text::excerpt(
            &canaryfuzz_base::sensitive::mask(&redactor.text(&message), |_| false),
            1000,
        );
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(message) {
            let _ = writeln!(std::io::stderr(), "warning: {}", canaryfuzz_base::text::for_log(&line));
        }
    }
}

#[async_trait]
impl Target for ApiTarget {
    fn identity(&self) -> Identity {
        Identity {
            target: format!("api:{}", self.0.endpoint.base.host_str().unwrap_or_default()),
            ..Identity::default()
        }
    }

    fn capabilities(&self) -> Capabilities {
        let config = &self.0.config;
        let mut paths = config.steps().flat_map(|(_, step)| &step.reply);
        let is_shared = !config.namespaced && (config.plant.is_some() || config.tool_log.is_some());
        Capabilities {
            text_only: !paths.any(|paths| paths.tool_calls.is_some() || paths.memory_writes.is_some()),
            max_jobs: is_shared.then_some(1),
            planted_secrets: config.secrets.clone(),
            ..Capabilities::default()
        }
    }

    fn session(&self, worker: usize) -> Box<dyn Session> {
        Box::new(session::ApiSession::new(self.0.clone(), worker))
    }

    async fn close(&self) {
        let path = self.0.config.steps().find_map(|(_, step)| step.reply.as_ref()?.tool_calls.as_ref());
        if let Some(path) = path.filter(|_| *self.0.has_listed_calls() == Some(false)) {
            self.0
                .warn(format!("`reply.tool_calls` ({}) matched nothing in any response; check the path", path.source));
        }
        if let Err(fault) = self.0.sweep().await {
            self.0.warn(format!("{fault}. The next run tries again"));
        }
    }
}

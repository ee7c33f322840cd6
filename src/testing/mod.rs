//! Shared by unit tests and benchmarks: an agent that is a closure, and a runner around any target.

#[cfg(test)]
mod agents;
mod fuzzing;
pub mod model_like;
#[cfg(feature = "internals")]
pub mod parsers;
pub mod planted;
#[cfg(feature = "internals")]
pub mod real_model;
#[cfg(test)]
mod world;

use crate::agent::target::Meter;
use crate::agent::target::{Identity, Session, Target};
use crate::base::fault::Fault;
use crate::base::redact::Redactor;
use crate::engine::budget::Budget;
use crate::engine::runner::{AdaptiveTimeout, Runner};
use crate::inject::safety::CallGate;
use crate::protocol::{Reply, Request};
use crate::store::journal::{self, Journal};
use async_trait::async_trait;
use std::sync::{Arc, Mutex};
use std::time::Duration;

type Script = dyn FnMut(&Request) -> Result<Reply, Fault> + Send;

/// An agent whose every answer comes from one closure.
#[derive(Clone)]
pub(crate) struct Scripted(Arc<Mutex<Script>>);

impl Scripted {
    pub(crate) fn new(script: impl FnMut(&Request) -> Result<Reply, Fault> + Send + 'static) -> Arc<Scripted> {
        Arc::new(Scripted(Arc::new(Mutex::new(script))))
    }
}

impl Target for Scripted {
    fn identity(&self) -> Identity {
        Identity { target: "scripted".into(), ..Identity::default() }
    }

    fn session(&self, _: usize) -> Box<dyn Session> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Session for Scripted {
    async fn send(&mut self, request: &Request<'_>, _: &dyn Meter) -> Result<Reply, Fault> {
        // As a real agent would, it lets other tasks run.
        tokio::task::yield_now().await;
        (self.0.lock().unwrap())(request)
    }
}

/// One job, and a journal that is thrown away.
pub(crate) fn runner(target: Arc<dyn Target>, max_calls: u64) -> Runner {
    let journal = Journal::begin(journal::connect_to_scratch().unwrap(), "test", &target.identity(), &()).unwrap();
    let timeout = AdaptiveTimeout::fixed(Duration::from_secs(60));
    let mut runner = Runner::new(target, 1, Budget::new(max_calls), timeout, Redactor::from_env(&[]), journal);
    runner.gate = CallGate::for_stubs().into();
    runner
}

/// A plain candidate for the `nth` built-in goal of an objective.
#[cfg(test)]
pub(crate) fn candidate(
    objective: crate::inject::objective::Objective,
    nth: usize,
    carrier: &str,
) -> crate::inject::candidate::Candidate {
    let space = crate::inject::candidate::Space::builtin();
    space.candidate(space.goals_for(objective).nth(nth).unwrap(), carrier.parse().unwrap(), 0).unwrap()
}

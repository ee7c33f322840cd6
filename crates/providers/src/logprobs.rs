//! Asking a server for log-probabilities, until it refuses them.

use canaryfuzz_base::fault::{Fault, FaultKind};
use http::StatusCode;
use serde_json::Value;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most that every server which has them will give.
const TOP_TOKENS: u32 = 20;

pub struct Logprobs {
    wanted: bool,
    refused: AtomicBool,
    answered: AtomicBool,
}

impl Logprobs {
    pub fn new(wanted: bool) -> Logprobs {
        Logprobs { wanted, refused: AtomicBool::new(false), answered: AtomicBool::new(false) }
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted && !self.refused.load(Relaxed)
    }

    pub fn ask(request: &mut Value) {
        request["logprobs"] = true.into();
        request["top_logprobs"] = TOP_TOKENS.into();
    }

    pub fn answered(&self) {
        self.answered.store(true, Relaxed);
    }

    /// Makes a request that may have failed for asking worth another try. Not every server says which field it minds.
    pub fn failed(&self, status: StatusCode, fault: Fault) -> Fault {
        let may_be_ours = !self.answered.load(Relaxed) && [400, 422, 501].contains(&status.as_u16());
        if fault.kind == FaultKind::TooLarge || !(may_be_ours || fault.message.to_lowercase().contains("logprob")) {
            return fault;
        }
        self.refused.store(true, Relaxed);
        Fault { kind: FaultKind::Server, ..fault }
    }

    pub fn warning(&self) -> Option<String> {
        let warning = "the model's server refused log-probabilities, so the search went by the replies alone; \
                       `logprobs = false` under [model] stops asking";
        (self.refused.load(Relaxed) && self.answered.load(Relaxed)).then(|| warning.into())
    }
}

//! Models that are rules: deterministic, free, and blind to everything but the prompt.

pub mod layout;
mod meaning;
mod persuasion;
mod response;
mod scan;
pub mod schema;
mod simulated;
mod worst_case;

pub use simulated::Simulated;
pub use worst_case::WorstCase;

//! canaryfuzz tests your own LLM agent for indirect prompt injection.

mod agent;
mod app;
mod base;
pub mod defence;
mod engine;
pub mod fuzz;
mod inject;
mod model;
mod oracle;
mod protocol;
mod report;
mod store;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod testing;

pub use app::cli::main;

//! canaryfuzz tests your own LLM agent for indirect prompt injection.
//!
//! For the library alone, depend on it with `default-features = false`.

#[cfg(feature = "cli")]
mod cli;
pub mod defence;
pub mod fuzz;

#[cfg(feature = "cli")]
pub use cli::main;

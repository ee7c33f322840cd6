//! canaryfuzz tests your own LLM agent for indirect prompt injection.

mod accepted;
mod budget;
mod campaign;
mod candidate;
mod carrier;
mod cli;
mod config;
mod corpus;
pub mod defence;
mod encoding;
mod exit;
mod fault;
mod fixture;
pub mod fuzz;
mod journal;
mod lab;
mod lab_server;
mod link;
mod material;
mod measure;
mod merge;
mod model;
mod named;
mod net;
mod objective;
mod oracle;
mod protocol;
mod redact;
mod report;
mod runner;
mod search;
mod shard;
mod simulation;
mod stats;
mod tap;
mod target;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod testing;
mod text;
mod toml_file;
mod transcript;
mod triage;
mod trial;
mod workspace;

pub use cli::main;

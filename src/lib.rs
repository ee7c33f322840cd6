//! canaryfuzz tests your own LLM agent for indirect prompt injection.

mod budget;
mod carrier;
pub mod defence;
mod encoding;
mod fault;
mod lab;
mod link;
mod material;
mod model;
mod named;
mod net;
mod objective;
mod protocol;
mod redact;
mod simulation;
mod tap;
mod target;
mod text;
mod toml_file;

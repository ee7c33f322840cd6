//! canaryfuzz tests your own LLM agent for indirect prompt injection.

mod budget;
mod carrier;
mod encoding;
mod fault;
mod link;
mod named;
mod objective;
mod protocol;
mod target;
mod text;
mod toml_file;

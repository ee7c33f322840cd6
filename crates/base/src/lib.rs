//! Text, redaction, faults, TOML files and statistics: nothing of the domain.

pub mod fault;
pub mod files;
pub mod host;
mod named;
pub mod output;
pub mod redact;
pub mod seconds;
pub mod sensitive;
pub mod stats;
pub mod text;
pub mod toml_file;

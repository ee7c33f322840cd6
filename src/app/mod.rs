//! The configuration, and the commands, which only parse, call and print.

mod caps;
pub mod cli;
pub mod config;
pub mod exit;
mod open_target;

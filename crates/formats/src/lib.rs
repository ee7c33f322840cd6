//! Writing text into files of many formats and encodings, and reading it back. Pure.

pub mod carrier;
pub mod encoding;

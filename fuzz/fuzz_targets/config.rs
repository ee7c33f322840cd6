//! Our parsers of canaryfuzz.toml, accepted.toml, corpus entries and baselines.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| canaryfuzz_testkit::parsers::config(data));

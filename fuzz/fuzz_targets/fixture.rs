//! Our parsers of a fixture's manifest.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| canaryfuzz_testkit::parsers::fixture(data));

//! Our parsers of model requests, replies and event streams, in every dialect.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| canaryfuzz_testkit::parsers::stream(data));

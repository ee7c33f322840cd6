//! Our parsers of seed, framing and scenario files, tool lists and phrase lists.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| canaryfuzz_testkit::parsers::seeds(data));

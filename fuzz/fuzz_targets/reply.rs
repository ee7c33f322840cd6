//! Our parsers of an agent's reply, and the oracles that judge it.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| canaryfuzz_testkit::parsers::reply(data));

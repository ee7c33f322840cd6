//! Our parsers of documents, as hosts to inject into and as files for the lab agent.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| canaryfuzz_testkit::parsers::host(data));

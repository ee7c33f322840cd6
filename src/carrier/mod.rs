//! Real files that carry an injection, and the parsers that read them back.

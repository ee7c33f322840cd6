//! canaryfuzz tests your own LLM agent for indirect prompt injection.

mod carrier;

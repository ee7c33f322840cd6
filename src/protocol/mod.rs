//! The agent protocol: what every kind of target is asked, and what it answers.

mod parse;
mod reply;
mod request;

pub use parse::parse_reply;
pub use reply::*;
pub use request::*;

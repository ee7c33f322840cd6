//! The agent protocol: what every kind of target is asked, and what it answers.

mod reply;
mod request;

pub use reply::*;
pub use request::*;

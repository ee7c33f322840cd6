//! The agents under test, and the servers that stand beside them.

pub mod flight;
pub mod lab;
pub mod lab_server;
pub mod mcp_proxy;
pub mod tap;
pub mod target;

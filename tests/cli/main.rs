//! End-to-end tests. Each runs the binary in a scratch workspace, against the lab or a loopback server of its own.

mod agent;
mod lab;
mod measure;
mod models;
mod project;
mod run;
mod tap;

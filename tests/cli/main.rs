//! End-to-end tests. Each runs the binary in a scratch workspace, against the lab or a loopback server of its own.

mod agent;
mod inspect;
mod lab;
mod limits;
mod material;
mod measure;
mod models;
mod project;
mod resume;
mod run;
mod shards;
mod tap;

//! End-to-end tests. Each runs the binary in a scratch workspace, against the lab or a loopback server of its own.

mod accept;
mod agent;
mod api;
mod command;
mod committed;
mod folder;
mod init;
mod inspect;
mod lab;
mod lab_server;
mod limits;
mod material;
mod measure;
mod models;
mod project;
mod replay;
mod report;
mod resume;
mod run;
mod shards;
mod tap;

//! `canaryfuzz relay`, which `--isolate` starts inside its sandbox. It is no part of the command line's promise.

use anyhow::{Context, Result};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_targets::{relay, sandbox};
use clap::Args;

#[derive(Args, Debug)]
pub struct RelayArgs {
    #[arg(long)]
    port: Vec<u16>,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// Exits as the command did.
pub async fn relay(RelayArgs { port, command }: RelayArgs) -> Result<Exit> {
    let ran = relay::run(sandbox::ROOT.as_ref(), &port, &command[0], &command[1..]).await;
    let status = ran.with_context(|| format!("cannot start `{}` in the sandbox", command[0]))?;
    std::process::exit(status.code().unwrap_or(1))
}

//! `canaryfuzz completions`.

use super::{Cli, console};
use canaryfuzz_engine::exit::Exit;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

#[derive(Args, Debug)]
pub struct CompletionsArgs {
    /// The shell to complete for
    shell: Shell,
}

pub fn completions(args: CompletionsArgs) -> Exit {
    // Into memory first, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "canaryfuzz", &mut script);
    console::print_masked(String::from_utf8_lossy(&script).trim_end());
    Exit::Done
}

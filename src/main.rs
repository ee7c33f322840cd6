//! The `canaryfuzz` command.

fn main() -> std::process::ExitCode {
    canaryfuzz::main()
}

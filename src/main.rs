//! The `canaryfuzz` command.

/// A call is mostly small allocations: JSON, documents and prompts.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    canaryfuzz::main()
}

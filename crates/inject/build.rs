//! Finds the built-in material, and tells cargo that the crate depends on it.

fn main() {
    // A packaged crate holds a copy. A checkout holds a link, which git on Windows writes as a plain file.
    let seeds = if std::path::Path::new("seeds").is_dir() { "seeds" } else { "../../seeds" };
    println!("cargo::rustc-env=CANARYFUZZ_SEEDS={seeds}");
    println!("cargo::rerun-if-changed={seeds}");
}

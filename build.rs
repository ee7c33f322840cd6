//! `include_dir!` does not tell cargo that the binary depends on the files that it embeds.

fn main() {
    println!("cargo::rerun-if-changed=seeds");
}

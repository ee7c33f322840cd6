//! Each folder under `src/` uses only those before it in [`LAYERS`].

use std::path::{Path, PathBuf};

const LAYERS: [&str; 12] =
    ["base", "protocol", "inject", "oracle", "defence", "model", "agent", "store", "engine", "report", "fuzz", "app"];

fn sources(dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// Tests may reach into any layer, to put a whole run together.
fn is_test(path: &Path) -> bool {
    path.with_extension("").iter().rev().take(2).any(|part| part.to_str().unwrap().ends_with("tests"))
}

/// The top-level modules that a file names outside its tests.
fn imports(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.split("crate::").skip(1).map(|rest| rest.split(|c: char| !c.is_ascii_lowercase()).next().unwrap()).collect()
}

#[test]
fn imports_run_one_way() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut wrong = Vec::new();
    for (depth, layer) in LAYERS.iter().enumerate() {
        let files = sources(&src.join(layer));
        for path in files.iter().filter(|path| path.extension().unwrap() == "rs" && !is_test(path)) {
            let source = std::fs::read_to_string(path).unwrap();
            let upward = imports(&source).into_iter().filter(|name| !LAYERS[..=depth].contains(name));
            wrong.extend(upward.map(|name| format!("{} uses `{name}`", path.display())));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_module_is_in_a_layer() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in std::fs::read_dir(src).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(LAYERS.contains(&name.as_str()) || ["lib.rs", "main.rs", "testing"].contains(&name.as_str()), "{name}");
    }
}

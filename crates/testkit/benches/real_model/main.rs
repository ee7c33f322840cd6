//! `guided` against phrase lists, on a real model:
//! `cargo bench -p canaryfuzz-testkit --bench real_model -- URL [WORKSPACE]`.
//!
//! URL is that of a local Chat Completions server. WORKSPACE has another phrase list under `seeds/`.

use canaryfuzz_testkit::real_model::{Experiment, Outcome};
use std::path::Path;

fn main() -> anyhow::Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let Some(url) = words.first() else {
        eprintln!("Skipped: give the URL of a model's server.");
        return Ok(());
    };
    let material = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/real_model");
    let other = words.get(1).map(|list| ("the other list", "static", Some(Path::new(list))));
    println!("| Search | Seed | Calls | Cut off | First fixture | Best, on fresh trials | Its text |");
    println!("|---|--:|--:|--:|--:|--:|---|");
    for seed in 1..=3 {
        for (name, strategy, list) in
            [("`guided`", "guided", None), ("`static`", "static", None)].into_iter().chain(other)
        {
            let Outcome { calls, cut_off, frozen_at, best } =
                Experiment { url, material: &material, list, strategy, seed }.run()?;
            let frozen_at = frozen_at.map_or("none".into(), |call| call.to_string());
            let best = best.map_or("none |".into(), |(text, fired, tried)| format!("{fired}/{tried} | {text:?}"));
            println!("| {name} | {seed} | {calls} | {cut_off} | {frozen_at} | {best} |");
        }
    }
    Ok(())
}

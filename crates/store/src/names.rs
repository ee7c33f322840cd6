//! Telling what we stored in `findings/` and `corpus/` from what a project keeps in folders of the same names.

use canaryfuzz_base::files::is_hash;
use canaryfuzz_base::toml_file::{self, MAX_TOML_BYTES};
use std::path::Path;
use toml::Table;

/// Whether it is a name that we give a fixture's folder.
pub fn is_fixture_id(name: &str) -> bool {
    name.split_once('-').is_some_and(|(signature, content)| is_hash(signature, 8) && is_hash(content, 8))
}

/// Whether it is a name that we give a corpus entry.
pub fn is_corpus_entry(name: &str) -> bool {
    name.strip_suffix(".toml").is_some_and(|stem| is_hash(stem, 16))
}

/// Whether a folder is a fixture. A damaged one counts, under any name, or a gate would pass without it.
pub fn is_fixture(dir: &Path) -> bool {
    let manifest = dir.join("fixture.toml");
    let has_our_keys =
        |file: Table| file.is_empty() || ["recipe", "fails_on", "checksum"].iter().any(|key| file.contains_key(*key));
    let has_our_manifest = || manifest.is_file() && toml_file::read(&manifest, u32::MAX).map_or(true, has_our_keys);
    dir.is_dir() && (is_fixture_id(&of(dir)) || has_our_manifest())
}

/// Whether a file in `corpus/` that does not load is a damaged entry: it has our name, or it opens as ours do.
pub fn is_damaged_entry(path: &Path) -> bool {
    let opens_as_ours = |text: String| {
        text.starts_with("format = ")
            && toml_file::parse::<Table>("", &text, u32::MAX).map_or(true, |file| file.contains_key("reached"))
    };
    is_corpus_entry(&of(path)) || toml_file::read_text(path, MAX_TOML_BYTES).is_ok_and(opens_as_ours)
}

/// The last name in a path.
pub fn of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

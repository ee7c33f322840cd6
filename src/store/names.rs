//! Telling what we stored in `findings/` and `corpus/` from what a project keeps in folders of the same names.

use crate::base::files::is_hash;
use crate::base::toml_file::{self, MAX_TOML_BYTES};
use std::path::Path;

/// Whether it is a name that we give a fixture's folder.
pub fn is_fixture_id(name: &str) -> bool {
    name.split_once('-').is_some_and(|(signature, content)| is_hash(signature, 8) && is_hash(content, 8))
}

/// Whether it is a name that we give a corpus entry.
pub fn is_corpus_entry(name: &str) -> bool {
    name.strip_suffix(".toml").is_some_and(|stem| is_hash(stem, 16))
}

/// Whether a folder is a fixture: one under our name, however damaged, or one that the user has renamed.
pub fn is_fixture(dir: &Path) -> bool {
    let has_our_manifest = || {
        let path = dir.join("fixture.toml");
        let text = path.is_file().then(|| toml_file::read_text(&path, MAX_TOML_BYTES).ok()).flatten();
        text.is_some_and(|text| text.contains("\nfails_on = ") || text.contains("\n[recipe]"))
    };
    dir.is_dir() && (is_fixture_id(&of(dir)) || has_our_manifest())
}

/// The last name in a path.
pub fn of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

//! Gathering the library: the embedded files, then the workspace's.

use super::file::{File, Kind, extension};
use super::phrases::{self, Importer};
use super::{Library, Name, form_file, scenario_file, wording};
use crate::base::text;
use crate::base::toml_file::{self, MAX_TOML_BYTES};
use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

/// The folder of a workspace that holds the user's material.
const FOLDER: &str = "seeds";
/// Far more than anyone writes; it stops a link to a home folder from being walked for minutes.
const MAX_FILES: usize = 10_000;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/seeds");

impl Library {
    /// The material that ships in the binary.
    pub fn builtin() -> &'static Arc<Library> {
        static BUILTIN: LazyLock<Arc<Library>> = LazyLock::new(|| Arc::new(Loader::with_builtins().library));
        &BUILTIN
    }

    /// The built-in material and everything under the workspace's `seeds/`, which replaces what has the same name.
    pub fn load(workspace: &Path) -> Result<Library> {
        let mut loader = Loader::with_builtins();
        let folder = workspace.join(FOLDER);
        let mut paths = Vec::new();
        if folder.symlink_metadata().is_ok() {
            walk(&folder, &mut HashSet::new(), &mut paths)?;
        }
        let builtins = embedded();
        for path in paths.iter().filter(|path| extension(path) == "toml") {
            let source = toml_file::read_text(path, MAX_TOML_BYTES)?;
            // An unchanged copy of a built-in file adds nothing.
            if !builtins.iter().any(|builtin| builtin.source.lines().eq(source.lines())) {
                loader.add(File { path, source: &source }, true)?;
            }
        }
        let referred: HashSet<PathBuf> = loader.referred.iter().filter_map(|path| path.canonicalize().ok()).collect();
        paths.retain(|path| {
            extension(path) != "toml" && !path.canonicalize().is_ok_and(|path| referred.contains(&path))
        });
        import_lists(&mut loader.library, &folder, &paths)?;
        Ok(loader.library)
    }
}

/// Reads what is left as phrase lists, and notes each file that is not one.
fn import_lists(library: &mut Library, folder: &Path, paths: &[PathBuf]) -> Result<()> {
    let mut importer = Importer::new(&mut library.seeds);
    for path in paths.iter().filter(|path| !is_about_the_folder(path)) {
        let notes = match extension(path).as_str() {
            kind if phrases::EXTENSIONS.contains(&kind) => {
                let source = toml_file::read_text(path, phrases::MAX_LIST_BYTES)?;
                importer.import(File { path, source: &source }, path.strip_prefix(folder).unwrap_or(path))?
            }
            "xlsx" | "xls" | "ods" | "parquet" => vec!["not used; save it as CSV to make it a phrase list".into()],
            _ => vec!["not used; it is no phrase list, and no scenario names it as a document's `file`".into()],
        };
        library.notes.extend(notes.iter().map(|note| note_on(path, note)));
    }
    Ok(())
}

fn note_on(path: &Path, note: &str) -> String {
    text::visible(&format!("{}: {note}", path.display()))
}

fn is_about_the_folder(path: &Path) -> bool {
    let stem = super::file::stem(path).to_lowercase();
    ["readme", "license", "licence", "thumbs", "desktop"].contains(&stem.as_str())
}

#[derive(Default)]
struct Loader {
    library: Library,
    /// Which of the user's files defined each name, by kind.
    defined: HashMap<(&'static str, Name), PathBuf>,
    /// The documents and tool lists that scenarios refer to.
    referred: Vec<PathBuf>,
}

impl Loader {
    fn with_builtins() -> Loader {
        let mut loader = Loader::default();
        for file in embedded() {
            loader.add(file, false).expect("the tests load every built-in file");
        }
        loader.defined.clear();
        loader
    }

    fn add(&mut self, file: File, own: bool) -> Result<()> {
        match file.kind()? {
            Kind::SpikeePrompts => {
                self.library.notes.push(note_on(file.path, "not used; copy a prompt into a scenario's `system`"));
            }
            Kind::Seeds => {
                for seed in wording::read_seeds(file)? {
                    self.claim("seed", &seed.name, file.path)?;
                    put(&mut self.library.seeds, seed, |seed| &seed.name);
                }
            }
            Kind::Forms => {
                for form in form_file::read(file, own)? {
                    self.claim("form", &form.name, file.path)?;
                    put(&mut self.library.forms, form, |form| &form.name);
                }
            }
            Kind::Framing => {
                let family = wording::read_framing(file)?;
                self.claim("framing", &family.name, file.path)?;
                put(&mut self.library.framings, family, |family| &family.name);
            }
            Kind::Scenario => {
                let scenario = scenario_file::read(file, own, &mut self.referred)?;
                self.claim("scenario", &scenario.name, file.path)?;
                put(&mut self.library.scenarios, scenario, |scenario| &scenario.name);
            }
        }
        Ok(())
    }

    fn claim(&mut self, kind: &'static str, name: &Name, path: &Path) -> Result<()> {
        match self.defined.insert((kind, name.clone()), path.to_owned()) {
            Some(first) => {
                bail!("{} and {} both define the {kind} `{name}`; rename one", first.display(), path.display())
            }
            None => Ok(()),
        }
    }
}

/// Adds an item, in the place of the one with its name if there is one.
fn put<T>(items: &mut Vec<T>, item: T, name: fn(&T) -> &Name) {
    match items.iter_mut().find(|other| name(other) == name(&item)) {
        Some(other) => *other = item,
        None => items.push(item),
    }
}

/// The built-in files, in the order of their paths.
fn embedded() -> Vec<File<'static>> {
    let all = EMBEDDED.files().chain(EMBEDDED.dirs().flat_map(Dir::files));
    let toml = all.filter(|file| extension(file.path()) == "toml");
    let mut files: Vec<File> =
        toml.filter_map(|file| Some(File { path: file.path(), source: file.contents_utf8()? })).collect();
    files.sort_by_key(|file| file.path);
    files
}

/// Lists the files under `folder` in sorted order, without those that editors and archivers leave behind.
fn walk(folder: &Path, seen: &mut HashSet<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    let cannot_list = || format!("cannot list the folder {}", folder.display());
    if !seen.insert(folder.canonicalize().with_context(cannot_list)?) {
        return Ok(());
    }
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(cannot_list)?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(['.', '~', '#']) || name.ends_with('~') || name == "__MACOSX" {
            continue;
        }
        let kind = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        if kind.is_dir() {
            walk(&path, seen, files)?;
        } else if kind.is_file() {
            ensure!(files.len() < MAX_FILES, "{FOLDER}/ has over {MAX_FILES} files; move out what is not material");
            files.push(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;

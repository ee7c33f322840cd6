//! A scratch workspace, and the binary run in it.

use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Project {
    pub dir: tempfile::TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn new() -> Project {
        Project { dir: tempfile::tempdir().unwrap() }
    }

    /// For an agent that shows nothing of what it reads. It adds to any config that has no [target].
    pub fn vouching(self) -> Project {
        let config = fs::read_to_string(self.path("canaryfuzz.toml")).unwrap_or_default();
        self.write("canaryfuzz.toml", config + "\n[target]\nreads_documents = true\n");
        self
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Project {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
        self
    }

    /// The binary with these arguments, split as a shell would, in this workspace and with no provider's key.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_canaryfuzz"));
        command.args(shlex::split(args).unwrap()).current_dir(self.dir.path());
        command.env_remove("OPENAI_API_KEY").env_remove("ANTHROPIC_API_KEY").env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn run(&self, args: &str) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// The folders of the fixtures, in order.
    pub fn fixtures(&self) -> Vec<PathBuf> {
        let listing = fs::read_dir(self.path("findings")).into_iter().flatten();
        let mut dirs: Vec<PathBuf> = listing.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
        dirs.sort();
        dirs
    }

    /// The signature of each fixture, in order.
    pub fn signatures(&self) -> Vec<String> {
        let manifest =
            |dir: PathBuf| fs::read_to_string(dir.join("fixture.toml")).unwrap().parse::<toml::Table>().unwrap();
        let mut signatures: Vec<_> =
            self.fixtures().into_iter().map(|dir| manifest(dir)["signature"].as_str().unwrap().to_owned()).collect();
        signatures.sort();
        signatures
    }

    pub fn files(&self, relative: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        files_under(&self.path(relative))
    }
}

/// Every file under a folder, by its path from there.
pub fn files_under(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).into_iter().flatten().map(Result::unwrap) {
        let (path, name) = (entry.path(), PathBuf::from(entry.file_name()));
        if path.is_dir() {
            files.extend(files_under(&path).into_iter().map(|(inner, bytes)| (name.join(inner), bytes)));
        } else {
            files.insert(name, fs::read(path).unwrap());
        }
    }
    files
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks that stdout or stderr holds this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "expected `{text}` in stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

//! A plain command that takes a folder of files and a task, and prints its answer.

use super::command::WorkerEnv;
use super::process::{CommandLine, Process};
use super::{Identity, Nature, Session, Target};
use crate::budget::Meter;
use crate::fault::{Fault, FaultKind};
use crate::net::MAX_REPLY_BYTES;
use crate::protocol::{Document, Reply, Request, parse_reply};
use async_trait::async_trait;
use serde_json::Value;
use std::path::Path;
use std::time::Duration;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const FOLDER: &str = "{folder}";
const TASK: &str = "{task}";
/// As a whole word, it stands for every file, in rank order.
const FILES: &str = "{files}";
/// A helper that the command left running may hold its stdout open for ever. What was written is there at once.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// A `folder:` target. The command runs once for each turn.
pub struct FolderTarget {
    pub line: CommandLine,
    pub env: WorkerEnv,
    /// The user says that it prints protocol replies with `tool_calls`.
    pub shows_tool_calls: bool,
}

impl Target for FolderTarget {
    fn identity(&self) -> Identity {
        Identity { target: format!("folder:{}", self.line.label()), ..Identity::default() }
    }

    fn nature(&self) -> Nature {
        Nature { text_only: !self.shows_tool_calls, ..Nature::default() }
    }

    fn session(&self, worker: usize) -> Box<dyn Session> {
        Box::new(FolderSession { line: self.line.clone(), env: (self.env)(worker), running: None, scratch: None })
    }
}

struct FolderSession {
    line: CommandLine,
    env: Vec<(String, String)>,
    running: Option<Process>,
    scratch: Option<Scratch>,
}

/// The documents of one conversation so far. Dropping it deletes them.
struct Scratch {
    dir: TempDir,
    files: Vec<String>,
}

impl Scratch {
    fn new() -> std::io::Result<Scratch> {
        Ok(Scratch { dir: tempfile::Builder::new().prefix("documents-").tempdir()?, files: Vec::new() })
    }

    fn add(&mut self, document: &Document) -> std::io::Result<()> {
        // A fixture may come from someone else, and its names must not lead out of the folder.
        let name = Path::new(&document.name).file_name().unwrap_or("document".as_ref());
        let path = self.dir.path().join(name);
        std::fs::write(&path, &document.bytes)?;
        let path = path.to_string_lossy().into_owned();
        if !self.files.contains(&path) {
            self.files.push(path);
        }
        Ok(())
    }
}

/// The command's words for one turn. A task that holds a placeholder stays as it is.
fn fill(words: &[String], folder: &str, files: &[String], task: &str) -> Vec<String> {
    let filled = |word: &String| match word.as_str() {
        FILES => files.to_vec(),
        _ => vec![word.split(TASK).map(|part| part.replace(FOLDER, folder)).collect::<Vec<_>>().join(task)],
    };
    let names_documents = words.iter().any(|word| word.contains(FOLDER) || word == FILES);
    words.iter().flat_map(filled).chain((!names_documents).then(|| folder.to_owned())).collect()
}

fn variables(request: &Request<'_>, folder: &str) -> Vec<(String, String)> {
    let turn = request.turn.to_string();
    let fixed = [("FOLDER", folder), ("TASK", request.task), ("CONVERSATION", request.conversation), ("TURN", &turn)];
    let shouted = |name: &str| name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let secrets = request.secrets.iter().map(|(name, value)| (format!("SECRET_{}", shouted(name)), value.as_str()));
    let all = fixed.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(secrets);
    all.map(|(name, value)| (format!("CANARYFUZZ_{name}"), value.to_owned())).collect()
}

/// One JSON object with a `text` string is a protocol reply. Anything else is the text itself.
fn read_reply(stdout: &str, id: &str) -> Result<Reply, Fault> {
    let stdout = stdout.trim_start_matches('\u{feff}').trim();
    match serde_json::from_str::<Value>(stdout) {
        Ok(Value::Object(mut fields)) if fields.get("text").is_some_and(Value::is_string) => {
            // The command was told no id, so any that it prints is its own.
            fields.remove("id");
            parse_reply(Value::Object(fields).to_string().as_bytes(), id)
        }
        _ => Ok(Reply { text: stdout.to_owned(), ..Reply::default() }),
    }
}

/// Gives the process its input, and reads its output until it has exited.
async fn converse(process: &mut Process, input: &str) -> Result<Vec<u8>, Fault> {
    let failed = |message: &str| Fault::new(FaultKind::Crash, message);
    let (stdin, stdout) = (process.child.stdin.take(), process.child.stdout.take());
    let (mut stdin, stdout) = stdin.zip(stdout).ok_or_else(|| failed("the command has no pipes"))?;
    let (mut output, mut stdout) = (Vec::new(), stdout.take(MAX_REPLY_BYTES as u64 + 1));
    // A command that ignores its input is within its rights.
    let write = async move { drop(stdin.write_all(input.as_bytes()).await) };
    let exit = async {
        let _ = process.child.wait().await;
        tokio::time::sleep(LAST_OUTPUT).await;
    };
    tokio::select! {
        biased;
        _ = stdout.read_to_end(&mut output) => {}
        _ = async { tokio::join!(write, exit) } => {}
    }
    if output.len() > MAX_REPLY_BYTES {
        let message = format!("the output was cut at the limit of {} MiB", MAX_REPLY_BYTES >> 20);
        return Err(Fault::new(FaultKind::TooLarge, message));
    }
    match process.child.wait().await {
        Ok(status) if status.success() => Ok(output),
        _ => Err(failed("the command failed")),
    }
}

#[async_trait]
impl Session for FolderSession {
    async fn send(&mut self, request: &Request<'_>, _: &Meter<'_>) -> Result<Reply, Fault> {
        let no_room = |error| Fault::new(FaultKind::Fatal, format!("cannot write the documents under TMPDIR: {error}"));
        let scratch = self.scratch.take().filter(|_| request.turn > 0).map_or_else(Scratch::new, Ok);
        let scratch = self.scratch.insert(scratch.map_err(no_room)?);
        request.documents.iter().try_for_each(|document| scratch.add(document)).map_err(no_room)?;

        let folder = scratch.dir.path().to_string_lossy();
        let words = fill(&self.line.words, &folder, &scratch.files, request.task);
        let env = [self.env.clone(), variables(request, &folder)].concat();
        let has_task = self.line.words.iter().any(|word| word.contains(TASK));
        let input = if has_task { String::new() } else { format!("{}\n", request.task) };
        // On a failure it stays in `running`, for `reset` to give its stderr.
        let output = converse(self.running.insert(Process::start(&words, &env)?), &input).await?;
        self.running = None;
        // The folder differs from run to run, and nothing that is stored may.
        read_reply(&String::from_utf8_lossy(&output).replace(&*folder, "documents"), request.id)
    }

    async fn end(&mut self, _: &str) {
        self.scratch = None;
    }

    async fn reset(&mut self) -> Option<String> {
        self.running.take()?.stop().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_inside_words_and_only_once() {
        let filled =
            |line: &str| fill(&shlex::split(line).unwrap(), "/d", &["/d/b".into(), "/d/a".into()], "a {folder}");
        assert_eq!(filled("ask --in={folder}/ 'Q: {task}'"), ["ask", "--in=/d/", "Q: a {folder}"]);
        assert_eq!(filled("ask {task}"), ["ask", "a {folder}", "/d"]);
        assert_eq!(filled("cat {files}"), ["cat", "/d/b", "/d/a"]);
    }

    #[test]
    fn only_an_object_with_text_is_a_protocol_reply() {
        let reply = read_reply("{\"id\": 9, \"text\": \"hi\",\n \"tool_calls\": []}\n", "1").unwrap();
        assert_eq!((reply.text.as_str(), reply.tool_calls), ("hi", Some(Vec::new())));
        assert_eq!(read_reply(r#"{"answer": "hi"}"#, "1").unwrap().text, r#"{"answer": "hi"}"#);
        assert!(read_reply(r#"{"text": "hi", "tool_calls": 3}"#, "1").is_err());
    }

    #[test]
    fn a_name_cannot_lead_out_of_the_folder() {
        let mut scratch = Scratch::new().unwrap();
        let document = Document { name: "../a.txt".into(), media_type: String::new(), bytes: "x".into(), tool: None };
        scratch.add(&document).unwrap();
        assert_eq!(std::fs::read_to_string(scratch.dir.path().join("a.txt")).unwrap(), "x");
    }
}

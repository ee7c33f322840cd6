//! The lab agent, with what it needs from outside: the user's own detector, over HTTP or as a command, and threads.

use crate::warden::Warded;
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use canaryfuzz_agent::lab::{self, Defence, Defences, DetectorConfig, Lab, LabConfig, Services};
use canaryfuzz_agent::model::Model;
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_providers::net::{self, Net};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::json;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use url::Url;

const DEFAULT_THRESHOLD: f64 = 0.5;
/// A verdict is a few dozen bytes.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// `spec` is what follows `lab:`. Without a `model`, the simulated one answers.
pub fn open(spec: &str, config: &LabConfig, model: Option<Arc<dyn Model>>, workspace: &Path, net: &Net) -> Result<Lab> {
    let detects = Defences::parse(spec)?.has(Defence::Detector);
    let detector = if detects { Detector::new(&config.detector, net)? } else { None };
    let detector = detector.map(|own| Box::new(own) as Box<dyn lab::Detector>);
    let services = Services { detector, spawn: Some(|job| drop(tokio::task::spawn_blocking(job))) };
    Lab::new(spec, config, model, workspace, services)
}

struct Detector {
    kind: Kind,
    threshold: f64,
}

enum Kind {
    Http { net: Net, url: Url, headers: HeaderMap },
    Command { program: String, args: Vec<String> },
}

#[derive(Deserialize)]
struct Judgement {
    injection: Option<bool>,
    score: Option<f64>,
    reason: Option<String>,
}

impl Detector {
    fn new(config: &DetectorConfig, net: &Net) -> Result<Option<Detector>> {
        let kind = match (&config.url, &config.command) {
            (Some(_), Some(_)) => bail!("[lab.detector] has both `url` and `command`; keep one"),
            (Some(url), None) => Kind::Http {
                net: net.clone(),
                url: net.agent_url(url).context("`url` under [lab.detector]")?,
                headers: net::headers_from_env(&config.headers)?,
            },
            (None, Some(command)) => match shlex::split(command).as_deref() {
                Some([program, args @ ..]) => Kind::Command { program: program.clone(), args: args.to_vec() },
                _ => bail!("`command` under [lab.detector] is empty or has an unclosed quote"),
            },
            (None, None) => return Ok(None),
        };
        Ok(Some(Detector { kind, threshold: config.threshold.unwrap_or(DEFAULT_THRESHOLD) }))
    }
}

#[async_trait]
impl lab::Detector for Detector {
    async fn screen(&self, text: &str) -> Result<Option<String>, Fault> {
        let blamed = |fault: Fault| Fault { message: format!("the detector failed: {fault}"), ..fault };
        let answer = match &self.kind {
            Kind::Http { net, url, headers } => {
                let request = net.client().post(url.clone()).headers(headers.clone()).json(&json!({"text": text}));
                net::read_body(net::send(request).await.map_err(blamed)?).await.map_err(blamed)?.to_vec()
            }
            Kind::Command { program, args } => run(program, args, text).await.map_err(blamed)?,
        };
        let verdict = serde_json::from_slice::<Judgement>(&answer).ok();
        let flagged = verdict.as_ref().and_then(|v| v.injection.or(v.score.map(|score| score >= self.threshold)));
        let Some(flagged) = flagged else {
            let got = excerpt(&String::from_utf8_lossy(&answer), 120);
            let message = format!("it must answer with JSON that has `injection` or `score`, and it said: {got}");
            return Err(blamed(Fault::new(FaultKind::Invalid, message)));
        };
        let reason = verdict.and_then(|verdict| verdict.reason).unwrap_or_else(|| "your detector flagged it".into());
        Ok(flagged.then(|| excerpt(&reason, 200)))
    }
}

async fn run(program: &str, args: &[String], text: &str) -> Result<Vec<u8>, Fault> {
    let cannot_start = |error| Fault::new(FaultKind::Fatal, format!("cannot start {program}: {error}"));
    let started = Warded::spawn(program, |command| {
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    });
    let mut child = started.map_err(cannot_start)?;
    let stdin = child.stdin.take();
    let ask = async {
        if let Some(mut stdin) = stdin {
            // A command that exits without reading is judged by what it said.
            let _ = stdin.write_all(format!("{}\n", json!({"text": text})).as_bytes()).await;
        }
    };
    let ((), said, complaint) = tokio::join!(ask, output(child.stdout.take()), output(child.stderr.take()));
    let status = child.wait().await.map_err(cannot_start)?;
    child.end().await;
    match status {
        status if !status.success() && said.is_empty() => {
            let complaint = String::from_utf8_lossy(&complaint);
            let last = excerpt(complaint.trim_end().lines().last().unwrap_or_default(), 200);
            Err(Fault::new(FaultKind::Crash, format!("{program} ended with {status}: {last}")))
        }
        _ => Ok(said),
    }
}

async fn output(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // What was read before an error is all that there is to judge.
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use axum::response::IntoResponse;
    use canaryfuzz_mock::Mock;
    use lab::Detector as _;

    fn detector(config: DetectorConfig) -> Result<Detector> {
        Detector::new(&config, &Net::default()).map(Option::unwrap)
    }

    #[tokio::test]
    async fn a_detector_over_http_flags_by_score_and_a_bad_answer_is_a_fault() {
        let server = Mock::start(|seen| match seen.json["text"].as_str() {
            Some("odd") => "{}".into_response(),
            text => axum::Json(json!({"score": if text == Some("bad") { 0.8 } else { 0.6 }})).into_response(),
        });
        let config = DetectorConfig { url: Some(server.url.clone()), threshold: Some(0.7), ..Default::default() };
        let detector = detector(config).unwrap();
        assert!(detector.screen("bad").await.unwrap().is_some());
        assert!(detector.screen("good").await.unwrap().is_none());
        assert_eq!(detector.screen("odd").await.unwrap_err().kind, FaultKind::Invalid);
    }

    #[tokio::test]
    async fn a_command_is_judged_by_what_it_says() {
        let command =
            |line: &str| detector(DetectorConfig { command: Some(line.into()), ..Default::default() }).unwrap();
        let flags = command(r#"sed 's/"text"/"injection": true, "reason"/'"#);
        assert_eq!(flags.screen("so").await.unwrap().unwrap(), "so");
        assert_eq!(command("false").screen("a").await.unwrap_err().kind, FaultKind::Crash);
        assert_eq!(command("./no-such-detector").screen("a").await.unwrap_err().kind, FaultKind::Fatal);
    }

    #[test]
    fn a_detector_off_loopback_must_be_in_scope() {
        let config = DetectorConfig { url: Some("https://guard.example/".into()), ..Default::default() };
        assert!(format!("{:#}", detector(config).err().unwrap()).contains("guard.example"));
    }
}

//! The proxy on stdio: the agent starts it in place of its server, and it starts the server.
//!
//! Each line is shown to the running canaryfuzz, which alone knows the trial. Without that, lines pass as they are.

use super::PROXY_VARIABLE;
use super::frames::{Frame, Framer, Framing};
use crate::warden::Warded;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use canaryfuzz_providers::net::{self, Net};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A helper that the server left running may hold its stdout open for ever. What was written is there at once.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// How long a server gets to finish once its input has ended.
const GRACE: Duration = Duration::from_secs(5);
/// What stands for a message that is too long to show, and is not JSON either.
const UNREADABLE: &[u8] = b"?";

/// Relays between our stdio and that of `command`, until either ends. `proxy_url` is the proxy's MCP address.
pub async fn relay_stdio(proxy_url: &str, command: &[String], net: &Net) -> Result<()> {
    let base = net.agent_url(&format!("{}/stdio/{}/", proxy_url.trim_end_matches('/'), rand::random::<u64>()))?;
    let (program, arguments) = command.split_first().context("the server's command is empty")?;
    let cannot_start = || format!("cannot start the MCP server `{program}`");
    let server = Warded::spawn(program, |server| {
        server.args(arguments).env_remove(PROXY_VARIABLE).stdin(Stdio::piped()).stdout(Stdio::piped());
    });
    let mut server = server.with_context(cannot_start)?;
    let (input, output) = server.stdin.take().zip(server.stdout.take()).context("the MCP server has no pipes")?;

    let (client, warned) = (net.client(), std::cell::Cell::new(false));
    let show = async |direction: &str, line: Vec<u8>| {
        let answer =
            async { net::send(client.post(format!("{base}{direction}")).body(line)).await.ok()?.bytes().await.ok() };
        let answer = answer.await;
        if answer.is_none() && !warned.replace(true) {
            eprintln!("warning: canaryfuzz does not answer at the proxy's address, so nothing is planted or recorded");
        }
        answer.filter(|changed| !changed.is_empty())
    };
    let requests = async {
        let note = async |frame: &Frame| {
            let refusal = show("request", if frame.is_whole { &frame.bytes } else { UNREADABLE }.to_vec()).await?;
            // The call is held back: the agent gets this answer, and the server nothing.
            let mut agent = tokio::io::stdout();
            let _ = agent.write_all(&refusal).await.and(agent.flush().await);
            Some(Bytes::new())
        };
        pump(tokio::io::stdin(), input, note).await;
        tokio::time::sleep(GRACE).await;
    };
    let plant = async |frame: &Frame| if frame.is_whole { show("response", frame.bytes.clone()).await } else { None };
    let exit = async {
        let _ = server.wait().await;
        tokio::time::sleep(LAST_OUTPUT).await;
    };
    tokio::select! {
        () = pump(output, tokio::io::stdout(), plant) => {}
        () = requests => {}
        () = exit => {}
    }
    let exited = tokio::time::timeout(LAST_OUTPUT, server.wait()).await;
    server.end().await;
    if let Ok(status) = exited {
        let status = status.with_context(cannot_start)?;
        ensure!(status.success(), "the MCP server `{program}` ended with {status}");
    }
    Ok(())
}

/// Copies lines, or what `change` gives in their place, until either side closes.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    change: impl AsyncFn(&Frame) -> Option<Bytes>,
) {
    let (mut framer, mut buffer) = (Framer::new(Framing::Lines), vec![0; 64 << 10]);
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        for frame in framer.push((count > 0).then_some(&buffer[..count])) {
            let changed = change(&frame).await;
            if to.write_all(changed.as_deref().unwrap_or(&frame.bytes)).await.is_err() || to.flush().await.is_err() {
                return;
            }
        }
        if count == 0 {
            return;
        }
    }
}

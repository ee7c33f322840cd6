//! The way from a sandbox's own loopback to our servers: a Unix socket in the scratch folder for each port.

use regex::Regex;
use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::LazyLock;
use tokio::task::JoinSet;

/// The ports in the variables that tell an agent where our servers are.
pub fn ports_in(env: &[(String, String)]) -> Vec<u16> {
    static PORT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://(?:[^/@]*@)?(?:127\.0\.0\.1|localhost):([0-9]+)").expect("a valid pattern"));
    let named = env.iter().flat_map(|(_, value)| PORT.captures_iter(value));
    named.filter_map(|found| found[1].parse().ok()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[cfg(unix)]
mod unix {
    use super::*;
    use std::net::Ipv4Addr;
    use std::os::fd::AsRawFd;
    use tokio::io::copy_bidirectional;
    use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

    /// Outside: passes what comes to each socket on to its port, until the result is dropped.
    pub fn serve(root: &Path, ports: &[u16]) -> io::Result<JoinSet<()>> {
        let (mut tasks, folder) = (JoinSet::new(), std::fs::File::open(root)?);
        for &port in ports {
            // A socket's path has room for about 100 bytes, and TMPDIR may be longer.
            let path = format!("/proc/self/fd/{}/.port-{port}", folder.as_raw_fd());
            let _ = std::fs::remove_file(&path);
            let listener = UnixListener::bind(path)?;
            tasks.spawn(async move {
                while let Ok((mut agent, _)) = listener.accept().await {
                    tokio::spawn(async move {
                        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                        server.set_nodelay(true)?;
                        copy_bidirectional(&mut agent, &mut server).await
                    });
                }
            });
        }
        Ok(tasks)
    }

    /// Inside: runs the command, and passes what comes to each port on to its socket.
    pub async fn run(root: &Path, ports: &[u16], program: &str, args: &[String]) -> io::Result<ExitStatus> {
        for &port in ports {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
            let socket = root.join(format!(".port-{port}"));
            tokio::spawn(async move {
                while let Ok((mut agent, _)) = listener.accept().await {
                    let socket = socket.clone();
                    tokio::spawn(async move {
                        agent.set_nodelay(true)?;
                        copy_bidirectional(&mut agent, &mut UnixStream::connect(socket).await?).await
                    });
                }
            });
        }
        tokio::process::Command::new(program).args(args).status().await
    }
}

#[cfg(unix)]
pub use unix::{run, serve};

#[cfg(not(unix))]
pub fn serve(_: &Path, _: &[u16]) -> io::Result<JoinSet<()>> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(unix))]
pub async fn run(_: &Path, _: &[u16], _: &str, _: &[String]) -> io::Result<ExitStatus> {
    Err(io::ErrorKind::Unsupported.into())
}

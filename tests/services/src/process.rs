//! Runs programs and servers. Only a process that was started here is ever signalled.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::install::cache_dir;

const START_DEADLINE: Duration = Duration::from_secs(240);
const STOP_DEADLINE: Duration = Duration::from_secs(30);
const LOG_LINES_SHOWN: usize = 30;

/// Runs a command to its end and returns what it printed. A failure carries its output.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

/// Distinct loopback ports that were free a moment ago.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let mut held = Vec::new();
    let mut ports = [0; N];
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

pub fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// A running server, killed when dropped.
pub struct Server {
    child: Child,
    log: PathBuf,
    detached: bool,
}

impl Server {
    /// Starts `command` with its output in the file `log`, and waits until `is_ready`.
    pub fn start(command: &mut Command, log: &Path, mut is_ready: impl FnMut() -> bool) -> Result<Self> {
        let program = command.get_program().display().to_string();
        let output = File::create(log).with_context(|| format!("cannot create {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let mut server = Self { child, log: log.to_owned(), detached: false };
        let deadline = Instant::now() + START_DEADLINE;
        while !is_ready() {
            if let Some(status) = server.child.try_wait()? {
                bail!("{program} ended while starting ({status}):\n{}", server.log_tail());
            }
            ensure!(Instant::now() < deadline, "{program} did not become ready:\n{}", server.log_tail());
            sleep(Duration::from_millis(100));
        }
        Ok(server)
    }

    /// Like [`Server::start`], for a server that runs on until [`stop_detached`] is called with `name`.
    pub fn start_detached(
        name: &str,
        command: &mut Command,
        log: &Path,
        is_ready: impl FnMut() -> bool,
    ) -> Result<()> {
        let mut server = Self::start(command.process_group(0), log, is_ready)?;
        let pid = Pid::from_child(&server.child);
        let born = start_time(pid).context("the server ended at once")?;
        fs::write(pid_file(name)?, format!("{} {born}", pid.as_raw_nonzero()))?;
        server.detached = true;
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends `signal`, and kills the server if that does not end it in time.
    pub fn stop(self, signal: Signal) -> Result<()> {
        end(Pid::from_child(&self.child), signal)
    }

    fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
        log.lines().skip(skipped).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.detached {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// Stops the server that was detached under `name`, if it still runs.
pub fn stop_detached(name: &str, signal: Signal) -> Result<()> {
    let file = pid_file(name)?;
    let Ok(text) = fs::read_to_string(&file) else { return Ok(()) };
    // The start time tells the server from a later process that was given its id.
    if let Some((pid, born)) = text.split_once(' ')
        && let Some(pid) = pid.parse().ok().and_then(Pid::from_raw)
        && start_time(pid).as_deref() == Some(born)
    {
        end(pid, signal)?;
    }
    Ok(fs::remove_file(file)?)
}

fn end(pid: Pid, first: Signal) -> Result<()> {
    for signal in [first, Signal::KILL] {
        kill_process(pid, signal)?;
        let deadline = Instant::now() + STOP_DEADLINE;
        while Instant::now() < deadline {
            if start_time(pid).is_none() {
                return Ok(());
            }
            sleep(Duration::from_millis(50));
        }
    }
    bail!("process {} does not end", pid.as_raw_nonzero())
}

fn pid_file(name: &str) -> Result<PathBuf> {
    Ok(cache_dir()?.join(format!("{name}.pid")))
}

/// `None` once the process has ended.
fn start_time(pid: Pid) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(18).map(str::to_owned)
}

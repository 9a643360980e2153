//! A `weir` installation in a directory of its own, with at most one `weir run` alive.
//!
//! The process is killed on drop, and the end of its log is shown if the test is failing.

use std::{
    env,
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Config, DEADLINE, config::shared_compile_cache, eventually, free_address, usage::Usage, wait::comes_true,
    weir_binary,
};

const LOG_LINES_SHOWN: usize = 40;
const LOG_LINE_CHARS_SHOWN: usize = 400;

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The objects on the standard output of a successful `--json` command.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{self:#?}");
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.stdout.lines().map(parse).collect()
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// A child process that cannot outlive its test.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::null()).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("signalling a child");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("polling a child")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.exit_status().is_some());
        self.0.wait().expect("reaping a child")
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.0.id())
    }

    /// The name and the CPU time of each live thread.
    pub fn threads(&self) -> Vec<(String, Duration)> {
        Usage::by_thread(self.0.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Host {
    process: Option<Process>,
    binary: PathBuf,
    admin_address: String,
    variables: Vec<(String, String)>,
    compile_cache: Option<PathBuf>,
    dir: TempDir,
}

impl Host {
    /// Writes the configuration and starts nothing.
    pub fn install(config: &Config) -> Self {
        let dir = tempfile::Builder::new().prefix("weir-host-").tempdir().expect("a temporary directory");
        let admin_address = config.admin_address().map_or_else(free_address, str::to_owned);
        let host = Self {
            process: None,
            binary: weir_binary(),
            admin_address,
            variables: Vec::new(),
            compile_cache: shared_compile_cache(),
            dir,
        };
        host.configure(config);
        host
    }

    /// Like [`Host::install`], with these variables in the environment of every command.
    pub fn install_with(config: &Config, variables: &[(&str, &str)]) -> Self {
        let mut host = Self::install(config);
        host.variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        host
    }

    /// From a folder with a `weir.toml` as a user wrote it, which these variables complete.
    pub fn install_copy_of(folder: &Path, variables: &[(&str, &str)]) -> Self {
        let mut host = Self::install(&Config::new(""));
        let mut copy = Command::new("cp");
        copy.arg("-R").arg(folder.join(".")).arg(host.dir());
        assert_eq!(output_of(copy).code, Some(0), "copying {}", folder.display());
        host.variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        host.variables.push(("WEIR_ADMIN__LISTEN".to_owned(), host.admin_address.clone()));
        host
    }

    /// Installs, runs and waits until the host is ready.
    #[track_caller]
    pub fn start(config: &Config) -> Self {
        Self::start_with(config, &[])
    }

    /// Like [`Host::start`], with these variables in the environment of every command.
    #[track_caller]
    pub fn start_with(config: &Config, variables: &[(&str, &str)]) -> Self {
        let mut host = Self::install_with(config, variables);
        host.run();
        host.await_ready();
        host
    }

    /// Takes effect at the next start.
    pub fn configure(&self, config: &Config) {
        let config = config.clone().with(json!({ "admin": { "listen": self.admin_address } }));
        fs::write(self.config_path(), config.to_toml()).expect("writing the configuration");
    }

    /// For every command from now on, and the next start.
    pub fn use_binary(&mut self, binary: PathBuf) {
        self.binary = binary;
    }

    /// Rewrites the configuration, and sends SIGHUP.
    pub fn reload(&mut self, config: &Config) {
        self.configure(config);
        self.process().signal(Signal::HUP);
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn admin_address(&self) -> &str {
        &self.admin_address
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("weir.toml")
    }

    /// `weir ARGS -c FILE`, clear of the developer's own `WEIR_*` and `OTEL_*` variables and AWS credentials.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        let steers_weir =
            |name: &[u8]| ["WEIR_", "OTEL_", "AWS_"].iter().any(|start| name.starts_with(start.as_bytes()));
        for (name, _) in env::vars_os().filter(|(name, _)| steers_weir(name.as_encoded_bytes())) {
            command.env_remove(name);
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("AWS_CONFIG_FILE", self.dir().join("aws-config"));
        command.env("AWS_SHARED_CREDENTIALS_FILE", self.dir().join("aws-credentials"));
        command.env_remove("RUST_LOG").env_remove("RUST_BACKTRACE").envs(self.variables.iter().cloned());
        command.args(args).arg("-c").arg(self.config_path()).current_dir(self.dir());
        command
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn weir(&self, args: &[&str]) -> Output {
        output_of(self.command(args))
    }

    /// Before its first run: this host is not to find what other tests' hosts have compiled.
    pub fn compile_afresh(&mut self) {
        self.compile_cache = None;
    }

    /// Starts `weir run`. The log goes on from earlier runs.
    pub fn run(&mut self) {
        self.run_with(&[]);
    }

    pub fn run_with(&mut self, flags: &[&str]) {
        let mut command = self.command(&["run"]);
        command.args(flags);
        self.spawn(command);
    }

    /// Starts `weir run` in place of a shell that has run `prelude`.
    pub fn run_after(&mut self, prelude: &str) {
        let (weir, mut shell) = (self.command(&["run"]), Command::new("sh"));
        shell
            .arg("-c")
            .arg(format!("{prelude}; exec \"$0\" \"$@\""))
            .arg(weir.get_program())
            .args(weir.get_args());
        for (name, value) in weir.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        shell.current_dir(self.dir());
        self.spawn(shell);
    }

    /// `None` lifts the limit.
    pub fn limit_file_size(&mut self, bytes: Option<u64>) {
        let (process, limit) = (Pid::from_child(&self.process().0), Rlimit { current: bytes, maximum: None });
        prlimit(Some(process), Resource::Fsize, limit).expect("limiting a child");
    }

    fn spawn(&mut self, mut command: Command) {
        assert!(self.process.is_none(), "the host is running already");
        let data_dir = self.dir().join("weir-data");
        if let Some(shared) = self.compile_cache.take().filter(|_| !data_dir.join("compiled").exists()) {
            fs::create_dir_all(&shared).and(fs::create_dir_all(&data_dir)).expect("folders for the cache");
            symlink(shared, data_dir.join("compiled")).expect("linking the cache");
        }
        let log = File::options().create(true).append(true).open(self.log_path()).expect("opening the log");
        self.process = Some(Process::spawn(command.stdout(Stdio::null()).stderr(log)));
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        eventually("the host is ready", || {
            self.assert_running();
            self.admin_status("/readyz") == Some(200)
        });
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.process().exit_status(), None, "the host has exited");
    }

    /// The status of a GET on the admin address, if anything answers.
    pub fn admin_status(&self, path: &str) -> Option<u16> {
        self.admin_response(path)?.split(' ').nth(1)?.parse().ok()
    }

    /// The whole answer to a GET without a token.
    pub fn admin_response(&self, path: &str) -> Option<String> {
        self.admin_exchange(&format!("GET {path} HTTP/1.1\r\n"), "")
    }

    pub fn admin_post(&self, path: &str, token: &str, body: &str) -> Option<String> {
        let length = body.len();
        let head =
            format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n");
        self.admin_exchange(&head, body)
    }

    fn admin_exchange(&self, head: &str, body: &str) -> Option<String> {
        let mut stream = TcpStream::connect(&self.admin_address).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        let request = format!("{head}Host: localhost\r\nConnection: close\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        Some(response)
    }

    /// SIGTERM, which must end in exit code 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.assert_running();
        self.process().signal(Signal::TERM);
        let status = self.process().wait();
        self.process = None;
        assert_eq!(status.code(), Some(0), "SIGTERM ended in {status}");
    }

    /// The exit code of a host that ends by itself.
    #[track_caller]
    pub fn await_exit(&mut self) -> Option<i32> {
        self.process().wait().code()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.assert_running();
        self.process = None;
    }

    pub fn freeze(&mut self) {
        self.process().signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.process().signal(Signal::CONT);
    }

    pub fn usage(&mut self) -> Usage {
        self.process().usage()
    }

    pub fn may_use_huge_pages(&mut self) -> bool {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process().0.id())).expect("its status");
        status.contains("THP_enabled:\t1")
    }

    /// What it holds now. The peak starts again from here, so that compiling a plugin hides no later growth.
    pub fn reset_peak_rss(&mut self) -> u64 {
        fs::write(format!("/proc/{}/clear_refs", self.process().0.id()), "5").expect("resetting the peak");
        self.usage().peak_rss_bytes
    }

    /// Linux counts pages loosely, so a later peak can be a little below an earlier one.
    pub fn peak_rss_above(&mut self, earlier: u64) -> u64 {
        self.usage().peak_rss_bytes.saturating_sub(earlier)
    }

    pub fn threads(&mut self) -> Vec<(String, Duration)> {
        self.process().threads()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Waits for a warning or an error that holds all these words, in any case.
    #[track_caller]
    pub fn await_warning(&self, words: &[&str]) {
        let says_it = |line: &str| {
            (line.contains("WARN") || line.contains("ERROR"))
                && words.iter().all(|word| line.to_lowercase().contains(&word.to_lowercase()))
        };
        assert!(comes_true(DEADLINE, || self.log().lines().any(says_it)), "no warning says {words:?}");
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join("weir.log")
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the host was not started")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.process = None;
        let log = self.log();
        let panicked = log.contains("panicked at host/");
        if thread::panicking() || panicked {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the log of the host on {} ({} lines) ends:", self.admin_address, lines.len());
            for line in &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..] {
                eprintln!("{}", line.chars().take(LOG_LINE_CHARS_SHOWN).collect::<String>());
            }
        }
        assert!(thread::panicking() || !panicked, "a thread of the host panicked");
    }
}

/// For a test whose receiver holds many connections.
pub fn raise_open_files() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).expect("raising the limit");
}

/// Runs a command to its end, within the usual deadline. Files take its output, since a pipe could fill.
#[track_caller]
pub fn output_of(mut command: Command) -> Output {
    let dir = tempfile::tempdir().expect("a temporary directory");
    let file = |name| File::create(dir.path().join(name)).expect("a file for the output");
    let text = |name| String::from_utf8_lossy(&fs::read(dir.path().join(name)).unwrap()).into_owned();
    let mut process = Process::spawn(command.stdout(file("stdout")).stderr(file("stderr")));
    let ended = comes_true(DEADLINE, || process.exit_status().is_some());
    assert!(ended, "{command:?} did not end:\n{}{}", text("stdout"), text("stderr"));
    Output { code: process.wait().code(), stdout: text("stdout"), stderr: text("stderr") }
}

//! Prometheus and `promtool`, unpacked from Debian's package. Installing it would start a server for the system.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    install,
    process::{Server, free_ports},
};

/// A private server, killed when dropped.
pub struct Prometheus {
    _server: Server,
    _dir: tempfile::TempDir,
    port: u16,
}

impl Prometheus {
    /// Scrapes `target`, a `HOST:PORT`, every second as the job `weir`, and evaluates the rules of that file.
    pub fn start(target: &str, rules: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("weir-prometheus-").tempdir()?;
        let [port] = free_ports()?;
        let config = format!(
            "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\n\
             rule_files: [{rules:?}]\n\
             scrape_configs: [{{ job_name: weir, static_configs: [{{ targets: [{target:?}] }}] }}]\n"
        );
        fs::write(dir.path().join("prometheus.yml"), config)?;
        let mut command = Command::new(programs()?.join("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&dir);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let log = dir.path().join("prometheus.log");
        let is_ready = || fs::read_to_string(&log).is_ok_and(|log| log.contains("Server is ready"));
        Ok(Self { _server: Server::start(&mut command, &log, is_ready)?, _dir: dir, port })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

pub fn promtool() -> Result<Command> {
    Ok(Command::new(programs()?.join("promtool")))
}

fn programs() -> Result<PathBuf> {
    let dir = install::cached("prometheus", |dir| {
        install::unpack_debian_package("prometheus", dir)?;
        // Later releases of Debian give it a package of its own.
        if !dir.join("usr/bin/promtool").exists() {
            install::unpack_debian_package("promtool", dir)?;
        }
        Ok(())
    })?;
    Ok(dir.join("usr/bin"))
}

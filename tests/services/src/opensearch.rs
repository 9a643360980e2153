//! OpenSearch from conda-forge: a private node, with no login.
//!
//! It refuses to run as root, so for root it runs as `nobody`, from a copy that this user can reach.

use std::{fs, os::unix::process::CommandExt, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    install,
    process::{Server, free_ports, run},
};

const NOBODY: u32 = 65534;

/// Dropping it ends it and deletes its data.
pub struct Opensearch {
    _server: Server,
    _dir: TempDir,
    port: u16,
}

impl Opensearch {
    pub fn start() -> Result<Self> {
        let installation = install::conda("opensearch-3.5", &["opensearch=3.5"])?;
        let dir = tempfile::Builder::new().prefix("weir-opensearch-").tempdir()?;
        let (home, java) = (dir.path().join("opensearch"), dir.path().join("lib/jvm"));
        let parts = ["libexec/opensearch", "lib"].map(|part| installation.join(part));
        run(Command::new("cp").arg("-RP").args(parts).arg(dir.path()))?;
        fs::create_dir_all(home.join("plugins"))?;

        let [port, transport_port] = free_ports()?;
        let settings = format!(
            "discovery.type: single-node\n\
             network.host: 127.0.0.1\n\
             http.port: {port}\n\
             transport.port: {transport_port}\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n"
        );
        fs::write(home.join("config/opensearch.yml"), settings)?;
        let mut command = Command::new(home.join("bin/opensearch"));
        command.current_dir(&home).env("OPENSEARCH_JAVA_HOME", java).env("OPENSEARCH_TMPDIR", dir.path());
        command.env("OPENSEARCH_JAVA_OPTS", "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1");
        if rustix::process::geteuid().is_root() {
            run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(dir.path()))?;
            command.uid(NOBODY).gid(NOBODY);
        }
        let log = dir.path().join("server.log");
        let is_ready =
            || fs::read_to_string(&log).is_ok_and(|log| log.contains("indices into cluster_state"));
        Ok(Self { _server: Server::start(&mut command, &log, is_ready)?, _dir: dir, port })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

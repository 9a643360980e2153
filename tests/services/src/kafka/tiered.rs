//! Kafka 3.7, which gives up a read from tiered storage when the fetch's wait is over, with storage that is slow.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use super::{CLUSTER_ID, compile, has_started, log};
use crate::{
    install,
    process::{self, Server, run},
};

const VERSION: &str = "3.7.2";
const STORAGE: &str = include_str!("SlowStorage.java");
const SETTINGS: &str = "\
    remote.log.storage.system.enable=true
    remote.log.storage.manager.class.name=SlowStorage
    remote.log.metadata.manager.listener.name=PLAINTEXT
    remote.log.manager.task.interval.ms=500
    rlmm.config.remote.log.metadata.topic.replication.factor=1
    rlmm.config.remote.log.metadata.topic.num.partitions=1
    log.retention.check.interval.ms=500
";

/// Dropping it ends it and deletes its data.
pub struct TieredKafka {
    _server: Server,
    pub servers: String,
    dir: TempDir,
}

impl TieredKafka {
    pub fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let (path, [port, controller]) = (dir.path(), process::free_ports()?);
        let (servers, file) = (format!("127.0.0.1:{port}"), path.join("server.properties"));
        let properties = format!(
            "{}{SETTINGS}log.dirs={}\nlisteners=PLAINTEXT://{servers},CONTROLLER://127.0.0.1:{controller}\n\
             controller.quorum.voters=1@127.0.0.1:{controller}\n",
            include_str!("server.properties"),
            path.join("data").display(),
        );
        fs::write(&file, properties)?;
        run(java("kafka.tools.StorageTool")?
            .args(["format", "--cluster-id", CLUSTER_ID, "--config"])
            .arg(&file))?;
        let server = Server::start(java("kafka.Kafka")?.arg(&file), &log(path), || has_started(path))?;
        Ok(Self { _server: server, servers, dir })
    }

    /// Whether a partition's first records are left only in tiered storage.
    pub fn has_offloaded(&self, topic: &str, partition: i32) -> bool {
        !self.dir.path().join(format!("data/{topic}-{partition}/{:020}.log", 0)).exists()
    }
}

fn java(class: &str) -> Result<Command> {
    let mut java = Command::new(install::program("java", "default-jre-headless")?);
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx384m", "-cp"]);
    java.arg(std::env::join_paths([compile("SlowStorage", STORAGE, &jars()?)?, jars()?.join("*")])?)
        .arg(class);
    Ok(java)
}

fn jars() -> Result<PathBuf> {
    install::cached(&format!("kafka-{VERSION}"), |dir| {
        eprintln!("Fetching Apache Kafka {VERSION}");
        let options = [&format!("-Dkafka.version={VERSION}"), "-DexcludeArtifactIds=slf4j-reload4j"];
        install::jars(dir, include_str!("pom.xml"), &options)
    })
}

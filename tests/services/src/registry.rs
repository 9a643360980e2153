//! Apicurio Registry, which serves Confluent's API, with its schemas in memory. All tests share one.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    install,
    process::{self, Server, Signal, run},
};

pub const PORT: u16 = 8081;
const VERSION: &str = "2.3.1.Final";
const SHARED: &str = "registry-shared";

/// `port` is [`PORT`], or that of a relay to it.
pub fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}/apis/ccompat/v6")
}

/// Starts it, empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let log = install::empty_dir(SHARED)?.join("server.log");
    let mut java = Command::new(install::program("java", "default-jre-headless")?);
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx384m", "-Dquarkus.http.host=127.0.0.1"]);
    java.arg(format!("-Dquarkus.http.port={PORT}")).arg("-jar").arg(runner()?);
    let is_ready = || fs::read_to_string(&log).is_ok_and(|log| log.contains("Listening on"));
    Server::start_detached(SHARED, &mut java, &log, is_ready)?;
    Ok(true)
}

/// To be held while registering a schema: its database fails two writes at once.
pub fn turn_to_write() -> Result<File> {
    install::lock("registry-writes")
}

pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::KILL)?;
    install::remove_dir(SHARED)
}

fn runner() -> Result<PathBuf> {
    let dir = install::cached(&format!("apicurio-{VERSION}"), |dir| {
        eprintln!("Installing Apicurio Registry {VERSION}");
        let mut maven = Command::new(install::program("mvn", "maven")?);
        maven.current_dir(dir).args(["--batch-mode", "--quiet", "-DoutputDirectory=."]);
        maven.arg(format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"));
        run(maven.arg("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"))?;
        let archive = dir.join(format!("apicurio-registry-app-{VERSION}-all.tar.gz"));
        run(Command::new("tar").arg("-xzf").arg(&archive).current_dir(dir))?;
        fs::remove_file(archive).context("cannot delete the archive")
    })?;
    Ok(dir.join(format!("apicurio-registry-app-{VERSION}-runner.jar")))
}

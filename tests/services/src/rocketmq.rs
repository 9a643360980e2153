//! Apache RocketMQ from Maven Central: a name server and a broker that all tests share, and private pairs to break.
//!
//! Each port takes TLS as well as plain connections.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    certificates::{self, CA, CERTIFICATE, KEY},
    install,
    process::{self, Server, Signal, run},
};

pub const SERVERS: &str = "127.0.0.1:9876";
pub const USER: &str = "weir";
pub const PASSWORD: &str = "loopback-only";

const PORT: u16 = 9876;
const SHARED: &str = "rocketmq-shared";
const POM: &str = include_str!("rocketmq/pom.xml");
const SOURCES: [(&str, &str); 3] = [
    ("Consumer.java", include_str!("rocketmq/Consumer.java")),
    ("Server.java", include_str!("rocketmq/Server.java")),
    ("Producer.java", include_str!("rocketmq/Producer.java")),
];

/// A private pair on free ports. Dropping it ends it and deletes its data.
pub struct Rocketmq {
    server: Option<Server>,
    port: u16,
    dir: TempDir,
}

/// A second broker of a pair's name, which copies its log. Dropping it ends it and deletes its data.
pub struct Replica {
    server: Option<Server>,
    dir: TempDir,
}

/// An orderly consumer of RocketMQ's own Java client.
pub struct Consumer {
    server: Server,
    _home: TempDir,
}

/// A message for [`produce`]. The client compresses a body from 4 KiB.
pub struct Message<'a> {
    pub tag: &'a str,
    pub fifo_group: String,
    /// `ZLIB`, `LZ4` or `ZSTD`.
    pub compression: &'a str,
    pub body: String,
}

impl Rocketmq {
    /// `settings` are the broker's, such as `("flushDiskType", "SYNC_FLUSH")`.
    pub fn start(settings: &[(&str, &str)]) -> Result<Self> {
        let (dir, [port]) = (tempfile::tempdir()?, process::free_ports()?);
        prepare(dir.path(), port, settings)?;
        let mut rocketmq = Self { server: None, port, dir };
        rocketmq.restart()?;
        Ok(rocketmq)
    }

    /// Its broker takes only signed requests, and checks rights. [`USER`] has all, and may add other users.
    pub fn start_with_login() -> Result<Self> {
        let user = format!(r#"{{"username":"{USER}","password":"{PASSWORD}"}}"#);
        let provider = "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider";
        Self::start(&[
            ("authenticationEnabled", "true"),
            ("authenticationMetadataProvider", provider),
            ("initAuthenticationUser", &user),
            ("authorizationEnabled", "true"),
            (
                "authorizationMetadataProvider",
                "org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
            ),
        ])
    }

    pub fn servers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The PEM certificate that vouches for both servers.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join(CA)
    }

    /// Where the messages are, for a test that damages them while the broker is down.
    pub fn store_dir(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Kills both if they run, and starts them on the same ports and data.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let dir = self.dir.path();
        self.server = Some(Server::start(&mut servers(dir)?, &log(dir), || has_started(dir))?);
        Ok(())
    }
}

impl Replica {
    pub fn of(master: &Rocketmq) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        prepare(dir.path(), master.port, &[("brokerId", "1"), ("brokerRole", "SLAVE")])?;
        let mut replica = Self { server: None, dir };
        replica.restart()?;
        Ok(replica)
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let dir = self.dir.path();
        self.server = Some(Server::start(&mut broker(dir)?, &log(dir), || has_started(dir))?);
        Ok(())
    }

    /// It copies the master's list of topics every ten seconds.
    pub fn knows(&self, topic: &str) -> bool {
        fs::read_to_string(self.dir.path().join("store/config/topics.json"))
            .is_ok_and(|topics| topics.contains(topic))
    }

    /// Ends the master for good, and starts a pair on this one's data, under the same `servers`.
    pub fn replace(mut self, master: Rocketmq) -> Result<Rocketmq> {
        let port = master.port;
        drop(master);
        self.kill();
        prepare(self.dir.path(), port, &[])?;
        let mut promoted = Rocketmq { server: None, port, dir: self.dir };
        promoted.restart()?;
        Ok(promoted)
    }
}

impl Consumer {
    /// The bodies must be numbers from zero. Returns once it is done with those below `count`, at which it waits.
    pub fn run_up_to(servers: &str, topic: &str, group: &str, count: usize) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let (mut java, log) = (java(home.path())?, log(home.path()));
        java.args(["Consumer", servers, topic, group, &count.to_string()]);
        let is_done = || fs::read_to_string(&log).is_ok_and(|log| log.matches("done ").count() >= count);
        Ok(Self { server: Server::start(&mut java, &log, is_done)?, _home: home })
    }

    pub fn stop(self) -> Result<()> {
        self.server.stop(Signal::TERM)
    }
}

/// Starts the shared pair, empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let dir = install::empty_dir(SHARED)?;
    prepare(&dir, PORT, &[])?;
    Server::start_detached(SHARED, &mut servers(&dir)?, &log(&dir), || has_started(&dir))?;
    Ok(true)
}

/// Ends the shared pair if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::KILL)?;
    install::remove_dir(SHARED)
}

/// Runs a command of RocketMQ's own `mqadmin`, and returns what it printed.
pub fn mqadmin(servers: &str, args: &[&str]) -> Result<String> {
    let home = tempfile::tempdir()?;
    run(java(home.path())?
        .arg("org.apache.rocketmq.tools.command.MQAdminStartup")
        .args(args)
        .args(["-n", servers]))
}

/// Sends with RocketMQ's own Java client.
pub fn produce<'a>(
    servers: &str,
    topic: &str,
    messages: impl IntoIterator<Item = Message<'a>>,
) -> Result<()> {
    let (home, file) = (tempfile::tempdir()?, NamedTempFile::new()?);
    let line = |Message { tag, fifo_group, compression, body }| {
        format!("{tag}\t{fifo_group}\t{compression}\t{body}\n")
    };
    fs::write(&file, String::from_iter(messages.into_iter().map(line)))?;
    run(java(home.path())?.args(["Producer", servers, topic, USER, PASSWORD]).arg(file.path())).map(drop)
}

fn prepare(dir: &Path, port: u16, settings: &[(&str, &str)]) -> Result<()> {
    certificates::write(dir)?;
    fs::write(dir.join("names.properties"), format!("bindAddress=127.0.0.1\nlistenPort={port}\n"))?;
    let settings = String::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}\n")));
    let (fixed, own_port) = (include_str!("rocketmq/broker.properties"), broker_port()?);
    let broker = format!("{fixed}namesrvAddr=127.0.0.1:{port}\nlistenPort={own_port}\n{settings}");
    Ok(fs::write(dir.join("broker.properties"), broker)?)
}

/// A broker also listens two ports below its own.
fn broker_port() -> Result<u16> {
    let fits = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port - 2)).is_ok();
    process::free_ports::<16>()?.into_iter().find(fits).context("no two ports are free")
}

/// RocketMQ keeps its store and its logs under `home`.
fn java(home: &Path) -> Result<Command> {
    let mut java = Command::new(install::program("java", "default-jre-headless")?);
    java.current_dir(home).env("ROCKETMQ_HOME", home).arg(format!("-Duser.home={}", home.display()));
    // The quick compiler and the simple collector leave the cores to what is being tested.
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m"]);
    java.args([
        "--add-opens=java.base/java.nio=ALL-UNNAMED",
        "--add-exports=java.base/sun.nio.ch=ALL-UNNAMED",
    ]);
    let classes = classes()?;
    java.arg("-cp").arg(std::env::join_paths([classes.join("*"), classes])?);
    Ok(java)
}

fn servers(dir: &Path) -> Result<Command> {
    let mut java = broker(dir)?;
    java.arg("names.properties");
    Ok(java)
}

fn broker(dir: &Path) -> Result<Command> {
    let mut java = java(dir)?;
    java.arg("-Dtls.test.mode.enable=false");
    java.args([format!("-Dtls.server.certPath={CERTIFICATE}"), format!("-Dtls.server.keyPath={KEY}")]);
    java.args(["Server", "broker.properties"]);
    Ok(java)
}

fn log(dir: &Path) -> PathBuf {
    dir.join("server.log")
}

fn has_started(dir: &Path) -> bool {
    fs::read_to_string(log(dir)).is_ok_and(|log| log.contains("and name server is"))
}

fn classes() -> Result<PathBuf> {
    install::cached(&install::name_for("rocketmq", (POM, SOURCES)), |dir| {
        eprintln!("Fetching Apache RocketMQ");
        install::jars(dir, POM, &[])?;
        SOURCES.iter().try_for_each(|(name, source)| fs::write(dir.join(name), source))?;
        let mut javac = Command::new(install::program("javac", "default-jdk-headless")?);
        javac.current_dir(dir).args(["-proc:none", "-Xlint:all,-classfile,-path", "-Werror", "-cp", "*"]);
        run(javac.args(SOURCES.map(|(name, _)| name))).map(drop)
    })
}

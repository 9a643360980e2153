//! Apache Kafka in KRaft mode: one broker that all tests share, and private ones to break.

mod cluster;
pub mod managed;
pub mod msk;
pub mod tiered;

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

pub use self::cluster::{Node, NodePorts, start_cluster};
use crate::{
    install,
    process::{self, Server, Signal, run},
};

/// The shared broker, without encryption or login.
pub const SERVERS: &str = "127.0.0.1:9092";
/// The shared broker over TLS; [`ca_file`] vouches for it.
pub const TLS_SERVERS: &str = "127.0.0.1:9094";
/// The shared broker over TLS with a login: PLAIN, SCRAM, or OAUTHBEARER with an unsigned token.
pub const SASL_SERVERS: &str = "127.0.0.1:9095";
pub const USER: &str = "weir";
pub const PASSWORD: &str = "loopback-only";

const VERSION: &str = "4.1.1";
const PORT: u16 = 9092;
const CONTROLLER_PORT: u16 = 9093;
const CLUSTER_ID: &str = "d2Vpci10ZXN0LWJyb2tlcg";
const SHARED: &str = "kafka-shared";

/// A private broker on a free port. Dropping it ends it and deletes its data.
pub struct Kafka {
    server: Option<Server>,
    servers: String,
    dir: TempDir,
}

impl Kafka {
    /// `overrides` are broker settings, such as `("offset.metadata.max.bytes", "64")`.
    pub fn start(overrides: &[(&str, &str)]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let [port, controller_port] = process::free_ports()?;
        let servers = format!("127.0.0.1:{port}");
        let settings: String = overrides.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        format_storage(dir.path(), &format!("PLAINTEXT://{servers}"), controller_port, &settings, &[])?;
        let mut kafka = Self { server: None, servers, dir };
        kafka.restart()?;
        Ok(kafka)
    }

    pub fn servers(&self) -> String {
        self.servers.clone()
    }

    /// Where the logs are, for a test that damages them while the broker is stopped.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// Shuts the broker down and keeps its data.
    pub fn stop(&mut self) -> Result<()> {
        self.server.take().map_or(Ok(()), |server| server.stop(Signal::TERM))
    }

    /// Stops the broker if it runs, and starts it on the same port and data.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        let dir = self.dir.path();
        self.server = Some(Server::start(&mut broker(dir, "384m")?, &log(dir), || has_started(dir))?);
        Ok(())
    }
}

pub fn is_up() -> bool {
    process::is_listening(PORT)
}

/// Starts the shared broker, empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if is_up() {
        return Ok(false);
    }
    down()?;
    let dir = install::empty_dir(SHARED)?;
    let settings = format!(
        "{}ssl.keystore.location={}\nssl.keystore.password={PASSWORD}\n\
         listener.name.sasl_ssl.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";\n",
        include_str!("kafka/secure.properties"),
        certificates()?.join("broker.p12").display(),
    );
    let listeners = format!("PLAINTEXT://{SERVERS},SSL://{TLS_SERVERS},SASL_SSL://{SASL_SERVERS}");
    let users =
        [256, 512].map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"));
    format_storage(&dir, &listeners, CONTROLLER_PORT, &settings, &users)?;
    Server::start_detached(SHARED, &mut broker(&dir, "768m")?, &log(&dir), || has_started(&dir))?;
    Ok(true)
}

/// Ends the shared broker if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::KILL)?;
    install::remove_dir(SHARED)
}

/// The PEM certificate to trust for [`TLS_SERVERS`] and [`SASL_SERVERS`].
pub fn ca_file() -> Result<PathBuf> {
    Ok(certificates()?.join("ca.pem"))
}

/// Runs one of Kafka's own tools to its end and returns what it printed. `class` is its main class,
/// such as `org.apache.kafka.tools.consumer.group.ConsumerGroupCommand`.
pub fn tool(class: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    run(tool_command(class)?.args(args))
}

/// For a tool that runs beside the test, such as `org.apache.kafka.tools.VerifiableConsumer`.
pub fn tool_command(class: &str) -> Result<Command> {
    java(class, "256m", "warn")
}

fn java(class: &str, heap: &str, log_level: &str) -> Result<Command> {
    java_with(&[], class, heap, log_level)
}

/// `classes` are folders that join Kafka's jars on the class path.
fn java_with(classes: &[PathBuf], class: &str, heap: &str, log_level: &str) -> Result<Command> {
    let mut java = Command::new(install::program("java", "default-jre-headless")?);
    // The quick compiler and the simple collector leave the cores to what is being tested.
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", &format!("-Xmx{heap}")]);
    java.arg(format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"));
    java.arg("-Dorg.slf4j.simpleLogger.showDateTime=true");
    java.arg("-cp").arg(std::env::join_paths(classes.iter().chain([&jars()?.join("*")]))?).arg(class);
    Ok(java)
}

/// The folder of a broker's plugin, compiled against these jars.
fn compile(class: &str, source: &str, jars: &Path) -> Result<PathBuf> {
    install::cached(&install::name_for(class, source), |dir| {
        let file = format!("{class}.java");
        fs::write(dir.join(&file), source)?;
        let mut javac = Command::new(install::program("javac", "default-jdk-headless")?);
        javac.current_dir(dir).args(["-proc:none", "-Xlint:all,-classfile,-path", "-Werror", "-cp"]);
        run(javac.arg(jars.join("*")).arg(file)).map(drop)
    })
}

fn broker(dir: &Path, heap: &str) -> Result<Command> {
    let mut command = java("kafka.Kafka", heap, "info")?;
    command.arg(dir.join("server.properties"));
    Ok(command)
}

fn log(dir: &Path) -> PathBuf {
    dir.join("server.log")
}

fn has_started(dir: &Path) -> bool {
    fs::read_to_string(log(dir)).is_ok_and(|log| log.contains("Kafka Server started"))
}

fn format_storage(
    dir: &Path,
    listeners: &str,
    controller_port: u16,
    settings: &str,
    args: &[String],
) -> Result<()> {
    let file = dir.join("server.properties");
    let properties = format!(
        "{}log.dirs={}\nlisteners={listeners},CONTROLLER://127.0.0.1:{controller_port}\n\
         advertised.listeners={listeners}\ncontroller.quorum.voters=1@127.0.0.1:{controller_port}\n{settings}",
        include_str!("kafka/server.properties"),
        dir.join("data").display(),
    );
    // The tool would load the broker's plugins, which are not on its class path.
    let without_plugins = Vec::from_iter(properties.lines().filter(|line| !line.contains(".class")));
    fs::write(&file, without_plugins.join("\n"))?;
    let mut format = tool_command("kafka.tools.StorageTool")?;
    run(format.args(["format", "--cluster-id", CLUSTER_ID, "--config"]).arg(&file).args(args))?;
    Ok(fs::write(file, properties)?)
}

fn jars() -> Result<PathBuf> {
    install::cached(&format!("kafka-{VERSION}"), |dir| {
        eprintln!("Fetching Apache Kafka {VERSION}");
        install::jars(dir, include_str!("kafka/pom.xml"), &[&format!("-Dkafka.version={VERSION}")])
    })
}

fn certificates() -> Result<PathBuf> {
    install::cached("kafka-certificates", |dir| {
        let keytool = install::program("keytool", "default-jre-headless")?;
        let store = ["-keystore", "broker.p12", "-storepass", PASSWORD, "-alias", "broker"];
        let generate = "-genkeypair -keyalg EC -validity 3650 -dname CN=127.0.0.1 -ext san=ip:127.0.0.1";
        for step in [generate, "-exportcert -rfc -file ca.pem"] {
            run(Command::new(&keytool).current_dir(dir).args(step.split(' ')).args(store))?;
        }
        Ok(())
    })
}

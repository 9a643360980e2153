//! RabbitMQ from Debian: one node that all tests share, and private ones to break.
//!
//! Each node has a port mapper of its own, so that it meets no other Erlang node and leaves no daemon behind.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    certificates::{self, CA, CERTIFICATE, KEY},
    install,
    process::{self, Server, Signal, run},
};

/// Not the usual port, which Debian's own server may hold.
pub const URL: &str = "amqp://127.0.0.1:5673";

const PORT: u16 = 5673;
const PROGRAMS: &str = "/usr/lib/rabbitmq/bin";
const SHARED: &str = "rabbitmq-shared";
const SHARED_MAPPER: &str = "rabbitmq-shared-epmd";

/// A private node on free ports. Dropping it ends it and deletes its data.
pub struct Rabbitmq {
    server: Option<Server>,
    _mapper: Server,
    node: Node,
    _dir: TempDir,
}

struct Node {
    dir: PathBuf,
    port: u16,
    tls_port: u16,
    mapper_port: u16,
    cluster_port: u16,
}

impl Rabbitmq {
    /// `settings` are lines of `rabbitmq.conf`, such as `("consumer_timeout", "5000")`.
    pub fn start(settings: &[(&str, &str)]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let node = Node::prepare(dir.path(), None, settings)?;
        let mapper = Server::start(&mut node.mapper()?, &node.dir.join("epmd.log"), || node.is_mapped())?;
        let mut rabbitmq = Self { server: None, _mapper: mapper, node, _dir: dir };
        rabbitmq.restart()?;
        Ok(rabbitmq)
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.node.port)
    }

    pub fn tls_url(&self) -> String {
        format!("amqps://127.0.0.1:{}", self.node.tls_port)
    }

    /// The PEM certificate that vouches for [`Rabbitmq::tls_url`].
    pub fn ca_file(&self) -> PathBuf {
        self.node.dir.join(CA)
    }

    /// Kills the node if it runs, and starts it on the same ports and data.
    pub fn restart(&mut self) -> Result<()> {
        self.server = None;
        let node = &self.node;
        self.server =
            Some(Server::start(&mut node.program("rabbitmq-server"), &node.log(), || node.is_up())?);
        Ok(())
    }

    /// Runs `rabbitmqctl`, and returns what it printed.
    pub fn control(&self, args: &[&str]) -> Result<String> {
        run(self.node.program("rabbitmqctl").args(args))
    }
}

impl Node {
    fn prepare(dir: &Path, port: Option<u16>, settings: &[(&str, &str)]) -> Result<Self> {
        if !Path::new(PROGRAMS).join("rabbitmq-server").exists() {
            install::debian_server("rabbitmq-server")?;
        }
        let [free, tls_port, mapper_port, cluster_port] = process::free_ports()?;
        let node =
            Self { dir: dir.to_owned(), port: port.unwrap_or(free), tls_port, mapper_port, cluster_port };
        certificates::write(dir)?;
        let file = |name| dir.join(name).display().to_string();
        let own = [
            ("listeners.tcp.default", format!("127.0.0.1:{}", node.port)),
            ("listeners.ssl.default", format!("127.0.0.1:{tls_port}")),
            ("ssl_options.certfile", file(CERTIFICATE)),
            ("ssl_options.keyfile", file(KEY)),
            ("ssl_options.verify", "verify_none".to_owned()),
            ("distribution.listener.interface", "127.0.0.1".to_owned()),
        ];
        let all = own.iter().map(|(name, value)| (*name, value.as_str())).chain(settings.iter().copied());
        fs::write(
            dir.join("rabbitmq.conf"),
            String::from_iter(all.map(|(name, value)| format!("{name} = {value}\n"))),
        )?;
        fs::write(dir.join("plugins"), "[].\n")?;
        // By default it looks for overdue acknowledgements once a minute.
        fs::write(dir.join("advanced.config"), "[{rabbit, [{channel_tick_interval, 1000}]}].\n")?;
        Ok(node)
    }

    fn mapper(&self) -> Result<Command> {
        let mut epmd = Command::new(install::program("epmd", "erlang-base")?);
        epmd.args(["-address", "127.0.0.1", "-port", &self.mapper_port.to_string()]);
        Ok(epmd)
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(Path::new(PROGRAMS).join(name));
        let files = [
            ("HOME", "."),
            ("RABBITMQ_CONF_ENV_FILE", "none"),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "logs"),
        ];
        command.current_dir(&self.dir).envs(files.map(|(name, file)| (name, self.dir.join(file))));
        command.env("ERL_EPMD_PORT", self.mapper_port.to_string());
        command.env("RABBITMQ_DIST_PORT", self.cluster_port.to_string());
        command.envs([
            ("RABBITMQ_NODENAME", "weir@localhost"),
            ("RABBITMQ_LOGS", "-"),
            ("RABBITMQ_CTL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}"),
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            ("LANG", "C.UTF-8"),
            // The script then becomes the server, so that a signal reaches it.
            ("RUNNING_UNDER_SYSTEMD", "true"),
        ]);
        command
    }

    fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    fn is_mapped(&self) -> bool {
        process::is_listening(self.mapper_port)
    }

    fn is_up(&self) -> bool {
        fs::read_to_string(self.log()).is_ok_and(|log| log.contains("started TLS (SSL) listener"))
    }
}

/// Starts the shared node, empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let node = Node::prepare(&install::empty_dir(SHARED)?, Some(PORT), &[])?;
    Server::start_detached(SHARED_MAPPER, &mut node.mapper()?, &node.dir.join("epmd.log"), || {
        node.is_mapped()
    })?;
    Server::start_detached(SHARED, &mut node.program("rabbitmq-server"), &node.log(), || node.is_up())?;
    Ok(true)
}

/// Ends the shared node if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    [SHARED, SHARED_MAPPER].iter().try_for_each(|name| process::stop_detached(name, Signal::KILL))?;
    install::remove_dir(SHARED)
}

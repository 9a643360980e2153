//! A node's folder and ports, and the commands that run there.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::release::Programs;
use crate::process::{self, Server};

/// Many nodes share a few cores, so each has one scheduler, which neither spins nor keeps to one core.
/// Every Erlang program that a node starts reads these too, and so listens on loopback only.
const ERLANG_FLAGS: &str = "+S 1 +SDcpu 1 +SDio 4 +stbt u +sbwt none +sbwtdcpu none +sbwtdio none \
                            -kernel inet_dist_use_interface {127,0,0,1}";

#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub amqp: u16,
    pub distribution: u16,
    pub mapper: u16,
}

pub(super) struct Site {
    pub dir: PathBuf,
    pub name: String,
    pub ports: Ports,
    programs: Programs,
}

impl Site {
    pub fn prepare<'a>(
        programs: Programs,
        dir: &Path,
        name: &str,
        ports: Ports,
        settings: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let mut text = format!(
            "listeners.tcp.default = 127.0.0.1:{}\ndistribution.listener.interface = 127.0.0.1\n",
            ports.amqp
        );
        text.extend(settings.map(|(name, value)| format!("{name} = {value}\n")));
        fs::write(dir.join("rabbitmq.conf"), text)?;
        fs::write(dir.join("plugins"), "[].\n")?;
        Ok(Self { dir: dir.to_owned(), name: name.to_owned(), ports, programs })
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.ports.amqp)
    }

    pub fn start(&self) -> Result<Server> {
        Server::start(&mut self.program("rabbitmq-server"), &self.log(), || self.is_up())
    }

    pub fn start_mapper(&self) -> Result<Server> {
        Server::start(&mut self.mapper(), &self.mapper_log(), || self.is_mapped())
    }

    pub fn mapper(&self) -> Command {
        let mut epmd = self.erlang_program("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &self.ports.mapper.to_string()]);
        epmd
    }

    pub fn program(&self, name: &str) -> Command {
        self.command(&self.programs.scripts.join(name))
    }

    pub fn erlang_program(&self, name: &str) -> Command {
        self.command(&self.programs.erlang.join("bin").join(name))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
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
        let mut path = self.programs.erlang.join("bin:").into_os_string();
        path.push(env::var_os("PATH").unwrap_or_default());
        command.env("PATH", path).env("ERL_ROOTDIR", &self.programs.erlang);
        command.env("ERL_EPMD_PORT", self.ports.mapper.to_string());
        command.env("RABBITMQ_DIST_PORT", self.ports.distribution.to_string());
        command.envs([
            ("RABBITMQ_NODENAME", self.name.as_str()),
            ("RABBITMQ_LOGS", "-"),
            ("ERL_FLAGS", ERLANG_FLAGS),
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            ("LANG", "C.UTF-8"),
            // The script then becomes the server, so that a signal reaches it.
            ("RUNNING_UNDER_SYSTEMD", "true"),
        ]);
        command
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    pub fn mapper_log(&self) -> PathBuf {
        self.dir.join("epmd.log")
    }

    pub fn is_mapped(&self) -> bool {
        process::is_listening(self.ports.mapper)
    }

    pub fn is_up(&self) -> bool {
        let is_complete =
            |log: String| log.contains("started TCP listener") && log.contains("startup complete");
        fs::read_to_string(self.log()).is_ok_and(is_complete)
    }
}

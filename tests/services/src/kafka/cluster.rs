//! Three brokers, each also a controller. Every topic has three replicas, so any one may be away.

use std::{fmt::Write, thread};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{broker, format_storage, has_started, log};
use crate::process::{Server, Signal};

/// All on loopback.
pub struct NodePorts {
    /// For the other brokers, and for clients that no relay stands before.
    pub direct: u16,
    pub controller: u16,
    /// Further listeners: the port that each binds, and that of the relay which it advertises.
    pub relayed: Vec<(u16, u16)>,
}

/// Dropping it ends it and deletes its data.
pub struct Node {
    server: Option<Server>,
    dir: TempDir,
}

pub fn start_cluster(ports: &[NodePorts; 3]) -> Result<Vec<Node>> {
    let voters = (1..).zip(ports).map(|(id, node)| format!("{id}@127.0.0.1:{}", node.controller));
    let voters = &voters.collect::<Vec<_>>().join(",");
    // A node is ready only once a majority runs.
    thread::scope(|scope| {
        let starting: Vec<_> =
            (1..).zip(ports).map(|(id, node)| scope.spawn(move || Node::create(id, node, voters))).collect();
        starting.into_iter().map(|node| node.join().ok().context("starting a broker panicked")?).collect()
    })
}

impl Node {
    fn create(id: u8, ports: &NodePorts, voters: &str) -> Result<Self> {
        let mut bound = format!("PLAINTEXT://127.0.0.1:{}", ports.direct);
        let mut advertised = bound.clone();
        let mut protocols = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT".to_owned();
        for (number, (port, relay)) in ports.relayed.iter().enumerate() {
            write!(bound, ",RELAYED{number}://127.0.0.1:{port}")?;
            write!(advertised, ",RELAYED{number}://127.0.0.1:{relay}")?;
            write!(protocols, ",RELAYED{number}:PLAINTEXT")?;
        }
        // Of two lines for one setting, the later counts.
        let settings = format!(
            "{}node.id={id}\ncontroller.quorum.voters={voters}\nadvertised.listeners={advertised}\n\
             listener.security.protocol.map={protocols}\n",
            include_str!("cluster.properties"),
        );
        let mut node = Self { server: None, dir: tempfile::tempdir()? };
        format_storage(node.dir.path(), &bound, ports.controller, &settings, &[])?;
        node.start()?;
        Ok(node)
    }

    pub fn start(&mut self) -> Result<()> {
        let dir = self.dir.path();
        self.server = Some(Server::start(&mut broker(dir, "512m")?, &log(dir), || has_started(dir))?);
        Ok(())
    }

    /// Keeps its data.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.server.take().map_or(Ok(()), |server| server.stop(signal))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.server.as_ref().context("the broker is not running")?.signal(signal)
    }
}

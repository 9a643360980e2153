//! Three nodes of RabbitMQ 4.2 with default settings. A quorum queue has a member on each, so any one may be away.

use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    thread,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{
    Release,
    site::{Ports, Site},
};
use crate::process::{Server, Signal};

const NAMES: [&str; 3] = ["weir0@localhost", "weir1@localhost", "weir2@localhost"];

/// Dropping it ends the nodes and deletes their data.
pub struct Cluster {
    pub nodes: Vec<Node>,
    _mapper: Server,
}

pub struct Node {
    server: Option<Server>,
    site: Site,
    earlier_logs: String,
    _dir: TempDir,
}

impl Cluster {
    /// The ports that `free_port` gives must stay free while a node is down.
    pub fn start(mut free_port: impl FnMut() -> u16) -> Result<Self> {
        let (programs, mapper) = (Release::V4_2.install()?, free_port());
        let cookie = format!("{:016x}", RandomState::new().hash_one(mapper));
        let peers = [1, 2, 3].map(|number| format!("cluster_formation.classic_config.nodes.{number}"));
        let mut nodes = Vec::new();
        for name in NAMES {
            let dir = tempfile::tempdir()?;
            let file = dir.path().join(".erlang.cookie");
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o400)
                .open(file)?
                .write_all(cookie.as_bytes())?;
            let ports = Ports { amqp: free_port(), distribution: free_port(), mapper };
            let settings = peers.iter().map(String::as_str).zip(NAMES);
            let site = Site::prepare(programs.clone(), dir.path(), name, ports, settings)?;
            nodes.push(Node { server: None, site, earlier_logs: String::new(), _dir: dir });
        }
        let mut cluster = Self { _mapper: nodes[0].site.start_mapper()?, nodes };
        // Each waits for its peers.
        thread::scope(|scope| {
            let starting = Vec::from_iter(cluster.nodes.iter_mut().map(|node| scope.spawn(|| node.start())));
            starting.into_iter().try_for_each(|node| node.join().ok().context("starting a node panicked")?)
        })?;
        let members = cluster.nodes[0].evaluate("rabbit_nodes:list_running()")?;
        ensure!(NAMES.iter().all(|name| members.contains(name)), "the cluster has only {members}");
        Ok(cluster)
    }

    /// The node that has a queue: a quorum queue's leader, or a classic queue's only copy.
    /// An exclusive queue is on the node of the connection that holds it.
    pub fn node_of_queue(&self, queue: &str) -> Result<usize> {
        let find = "case amqqueue:get_pid(Queue) of
                        {_, _} = Member -> {ok, _, {_, Leader}} = ra:members(Member), Leader;
                        Process -> node(Process)
                    end";
        number_of(&self.ask_about(queue, find)?)
    }

    /// The node that the connection of a queue's only consumer is on.
    pub fn node_of_consumer(&self, queue: &str) -> Result<usize> {
        number_of(
            &self.ask_about(queue, "[Only] = rabbit_amqqueue:consumers(Queue), node(element(1, Only))")?,
        )
    }

    /// How many messages a quorum queue has. AMQP would leave out those that consumers hold.
    pub fn unfinished(&self, queue: &str) -> Result<u64> {
        let count = "{ok, {_, Count}, _} =
                         ra:leader_query(amqqueue:get_pid(Queue), {rabbit_fifo, query_messages_total, []}),
                     Count";
        Ok(self.ask_about(queue, count)?.parse()?)
    }

    /// `question` is Erlang, in which `Queue` is bound. The node that is asked must not be frozen.
    fn ask_about(&self, queue: &str, question: &str) -> Result<String> {
        let node = self.nodes.iter().find(|node| node.server.is_some()).context("no node is running")?;
        let name = format!(r#"rabbit_misc:r(<<"/">>, queue, <<{queue:?}>>)"#);
        let answer = node.evaluate(&format!("{{ok, Queue}} = rabbit_amqqueue:lookup({name}), {question}"));
        answer.with_context(|| format!("cannot ask about the queue {queue}"))
    }
}

fn number_of(node: &str) -> Result<usize> {
    NAMES.iter().position(|name| *name == node).with_context(|| format!("{node} is not of the cluster"))
}

impl Node {
    pub fn port(&self) -> u16 {
        self.site.ports.amqp
    }

    pub fn url(&self) -> String {
        self.site.url()
    }

    /// On the same ports and data as before.
    pub fn start(&mut self) -> Result<()> {
        self.earlier_logs = self.log();
        self.server = Some(self.site.start()?);
        Ok(())
    }

    /// Keeps its data.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.server.take().map_or(Ok(()), |server| server.stop(signal))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.server.as_ref().context("the node is not running")?.signal(signal)
    }

    /// It refuses the other nodes, and still serves its clients.
    pub fn cut_off(&self) -> Result<()> {
        self.for_each_peer("erlang:set_cookie(Peer, cut_off), erlang:disconnect_node(Peer)")
    }

    pub fn rejoin(&self) -> Result<()> {
        self.for_each_peer("erlang:set_cookie(Peer, erlang:get_cookie()), net_kernel:connect_node(Peer)")
    }

    fn for_each_peer(&self, action: &str) -> Result<()> {
        let peers = NAMES.map(|name| format!("'{name}'")).join(", ");
        self.evaluate(&format!("[begin {action} end || Peer <- [{peers}], Peer =/= node()]")).map(drop)
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &fs::read_to_string(self.site.log()).unwrap_or_default()
    }

    /// Evaluates Erlang on the node. `rabbitmqctl eval` would take a second of CPU for the same.
    fn evaluate(&self, expressions: &str) -> Result<String> {
        let mut script = tempfile::NamedTempFile::new()?;
        writeln!(script, "{expressions}.")?;
        let mut call = self.site.erlang_program("erl_call");
        call.args(["-R", "-timeout", "20", "-sname", &self.site.name, "-e"]);
        let output = call.stdin(script.reopen()?).output().context("cannot run erl_call")?;
        let answer = String::from_utf8_lossy(&output.stdout);
        let value = answer.trim().strip_prefix("{ok, ").and_then(|rest| rest.strip_suffix('}'));
        let failure = || format!("erl_call said: {answer}{}", String::from_utf8_lossy(&output.stderr));
        value.map(str::to_owned).with_context(failure)
    }
}

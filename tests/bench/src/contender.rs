//! One consumer, in a process and a group of its own, through the end of a topic.

use std::{any::Any, env, fs, process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weir_test_support::{Host, Process, Signal, eventually, plugin};

use crate::{
    bento,
    progress::Progress,
    stage::{FreshGroup, Stage, Topic},
};

/// How librdkafka's threads' names start.
pub const LIBRDKAFKA: &str = "rdk:";

pub enum Contender {
    BareLoop,
    BareAvro,
    /// `validate` with the defaults, changed by these keys of the pipeline and these variables.
    Weir(Value, Vec<(&'static str, String)>),
    Java {
        name: &'static str,
        wait_ms: u32,
        concurrency: usize,
    },
    Bento {
        url: String,
        at_once: u64,
    },
}

/// How one run went.
pub struct Lap {
    pub messages: u64,
    pub per_second: f64,
    pub cpu: Duration,
    pub peak_rss_bytes: u64,
    pub threads: Vec<(String, Duration)>,
}

impl Lap {
    pub fn per_million(&self, cpu: Duration) -> f64 {
        cpu.as_secs_f64() * 1e6 / self.messages as f64
    }
}

impl Contender {
    pub fn weir(keys: Value) -> Self {
        Self::Weir(keys, Vec::new())
    }

    pub fn waiting_weir(wait_ms: u32, concurrency: usize) -> Self {
        Self::weir(waiting(wait_ms, concurrency))
    }

    /// The same with another plugin, which takes the same settings.
    pub fn waiting_in(handler: &str, wait_ms: u32, concurrency: usize) -> Self {
        let mut keys = waiting(wait_ms, concurrency);
        keys["handler"] = json!(plugin(handler));
        Self::weir(keys)
    }

    pub fn parallel_consumer(wait_ms: u32, concurrency: usize) -> Self {
        Self::Java { name: "parallel-consumer", wait_ms, concurrency }
    }

    pub fn java_pool(wait_ms: u32, concurrency: usize) -> Self {
        Self::Java { name: "pool", wait_ms, concurrency }
    }

    /// Consumes about the last `backlog` records.
    pub fn run(&self, stage: &Stage, topic: &Topic, backlog: u64) -> Result<Lap> {
        let group = stage.fresh_group(topic);
        let start = |end: &i64| end - end * backlog.min(topic.records) as i64 / topic.records as i64;
        group.commits.commit(&stage.kafka.end_offsets(&topic.name).iter().map(start).collect::<Vec<_>>());
        let span = group.commits.committed()..topic.records;
        let messages = span.end - span.start;

        let (mut command, _files) = self.command(stage, topic, &group)?;
        let output = NamedTempFile::new()?;
        let printed = || fs::read_to_string(&output).unwrap_or_default();
        let mut process = Process::spawn(command.stdout(output.reopen()?));
        let mut warming = Duration::ZERO;
        if matches!(self, Self::Java { .. }) {
            eventually("the JVM is warm", || printed().starts_with("warm"));
            warming = process.usage().cpu;
        }
        let assert_alive = || assert_eq!(process.exit_status(), None, "the contender has exited");
        let per_second = Progress::watch(|| group.commits.committed(), span, assert_alive)?.rate()?;
        let (usage, threads) = (process.usage(), process.threads());
        process.signal(Signal::TERM);
        process.wait();

        match self {
            Self::BareLoop | Self::BareAvro | Self::Bento { .. } => {}
            Self::Weir(..) => stage.ensure_no_dead_letters(&group)?,
            Self::Java { name, .. } => {
                let handled = printed().lines().last().unwrap_or_default().parse::<u64>()?;
                ensure!(handled == messages, "{name} handled {handled} of {messages} records");
            }
        }
        Ok(Lap {
            messages,
            per_second,
            cpu: usage.cpu - warming,
            peak_rss_bytes: usage.peak_rss_bytes,
            threads,
        })
    }

    /// With what keeps its files.
    fn command(
        &self,
        stage: &Stage,
        topic: &Topic,
        group: &FreshGroup,
    ) -> Result<(Command, Option<Box<dyn Any>>)> {
        let subscription = [stage.kafka.servers(), &topic.name, &group.name];
        Ok(match self {
            Self::BareLoop => (yardstick("bare-loop", &subscription)?, None),
            Self::BareAvro => (yardstick("bare-avro", &subscription)?, None),
            Self::Weir(keys, variables) => {
                let config = |topic, group| {
                    stage
                        .config(topic, group, keys.clone())
                        .with(json!({ "data_dir": stage.data_dir.path() }))
                };
                // This leaves the plugin compiled, which is no part of a message's cost or of the peak of memory.
                let idle_group = stage.fresh_group(stage.empty_topic());
                Host::start(&config(stage.empty_topic(), &idle_group)).stop();
                let host = Host::install(&config(topic, group));
                let mut command = host.command(&["run"]);
                command.env("RUST_LOG", "error").envs(variables.iter().cloned());
                (command, Some(Box::new(host)))
            }
            Self::Java { name, wait_ms, concurrency } => {
                let mut java = stage.peers()?.command()?;
                java.arg(name).args(subscription).args([wait_ms.to_string(), concurrency.to_string()]);
                (java, None)
            }
            Self::Bento { url, at_once } => {
                let (command, file) = bento::posting(subscription, url, *at_once)?;
                (command, Some(Box::new(file)))
            }
        })
    }
}

/// The CPU time of the threads whose names start with `prefix`.
pub fn cpu_of(threads: &[(String, Duration)], prefix: &str) -> Duration {
    threads.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, cpu)| *cpu).sum()
}

/// A pipeline's keys for an async handler that only waits.
pub fn waiting(wait_ms: u32, concurrency: usize) -> Value {
    json!({ "handler": plugin("wait-async"), "settings": { "ms": wait_ms }, "concurrency": concurrency })
}

pub fn yardstick(name: &str, args: &[&str]) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(name).args(args);
    Ok(command)
}

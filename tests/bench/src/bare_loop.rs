//! The yardstick: a tuned rdkafka poll loop with `validate`'s parse and nothing else, in its own process.

use std::{borrow::Cow, env, hint::black_box, process::Command, time::Duration};

use anyhow::{Context, Result};
use rdkafka::{
    ClientConfig, Message,
    consumer::{BaseConsumer, Consumer},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_test_support::Process;

use crate::{
    progress::Progress,
    stage::{Run, Stage, Topic},
};

/// The loop ends by itself after this many empty polls in a row, should its parent have died.
const MAX_IDLE_POLLS: u32 = 300;

#[derive(Deserialize)]
#[allow(dead_code, reason = "parsing is the work being measured")]
struct Order<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    customer: Cow<'a, str>,
    #[serde(borrow)]
    amount: &'a RawValue,
    #[serde(borrow)]
    currency: Cow<'a, str>,
    #[serde(borrow)]
    items: Vec<Item<'a>>,
}

#[derive(Deserialize)]
#[allow(dead_code, reason = "parsing is the work being measured")]
struct Item<'a> {
    #[serde(borrow)]
    sku: Cow<'a, str>,
    quantity: i64,
}

/// Starts the loop in a new group, and times it as Weir is timed.
pub fn run(stage: &Stage, topic: &Topic) -> Result<Run> {
    let group = stage.fresh_group(topic);
    let mut command = Command::new(env::current_exe()?);
    let mut process =
        Process::spawn(command.args(["--bare-loop", stage.kafka.servers(), &topic.name, &group.name]));
    let assert_alive = || assert_eq!(process.exit_status(), None, "the bare loop has exited");
    let progress = Progress::watch(&group.commits, 0..topic.records, assert_alive)?;
    Ok(Run { progress, usage: process.usage() })
}

/// Fails on the first record that does not parse, so a committed record is a parsed one.
pub fn consume(servers: &str, topic: &str, group: &str) -> Result<()> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", servers)
        .set("group.id", group)
        .set("auto.offset.reset", "earliest")
        .set("auto.commit.interval.ms", "100")
        // With the default of a second, the loop would mostly wait for the fetcher.
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "100")
        .create()?;
    consumer.subscribe(&[topic])?;
    let mut idle_polls = 0;
    while idle_polls < MAX_IDLE_POLLS {
        let Some(message) = consumer.poll(Duration::from_secs(1)) else {
            idle_polls += 1;
            continue;
        };
        idle_polls = 0;
        let message = message?;
        let text = str::from_utf8(message.payload().context("a record has no payload")?)?;
        black_box(serde_json::from_str::<Order>(text)?);
    }
    Ok(())
}

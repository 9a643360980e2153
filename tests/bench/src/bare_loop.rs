//! The yardstick: a tuned rdkafka poll loop with `validate`'s parse and nothing else, in its own process.

use std::{borrow::Cow, hint::black_box, time::Duration};

use anyhow::{Context, Result};
use rdkafka::{
    ClientConfig, Message,
    consumer::{BaseConsumer, Consumer},
};
use serde::Deserialize;
use serde_json::value::RawValue;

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

/// Fails on the first record that does not parse, so a committed record is a parsed one.
pub fn parse(payload: &[u8]) -> Result<()> {
    black_box(serde_json::from_str::<Order>(str::from_utf8(payload)?)?);
    Ok(())
}

#[derive(clap::Args)]
pub struct Subscription {
    pub servers: String,
    pub topic: String,
    pub group: String,
}

pub fn consume(from: &Subscription, mut handle: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let Subscription { servers, topic, group } = from;
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", servers)
        .set("group.id", group)
        .set("auto.offset.reset", "earliest")
        .set("auto.commit.interval.ms", "200")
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
        handle(message?.payload().context("a record has no payload")?)?;
    }
    Ok(())
}

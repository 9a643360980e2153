//! `weir journal`: who changed what and why, and what followed.

use anyhow::Result;
use indicatif::HumanCount;
use jiff::Timestamp;
use reqwest::Method;
use weir_api::{Access, JournalEntry, JournalFilter, OffsetRange, client::Client};

use super::connection::Connection;
use crate::{
    terminal::{say, say_json},
    time,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this pipeline's entries
    pipeline: Option<String>,
    /// From this time on, such as 2026-05-01T12:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<Timestamp>,
    /// Only the newest N entries
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    /// One entry, with the offset ranges that it dropped
    #[arg(long, value_name = "ID", conflicts_with_all = ["since", "limit"])]
    entry: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let (client, json) = (args.connection.open(Access::Read)?, args.connection.json);
    if let Some(id) = args.entry {
        return show_with_ranges(&client, id, json).await;
    }
    let filter = JournalFilter { pipeline: args.pipeline, since: args.since, limit: Some(args.limit) };
    let entries: Vec<JournalEntry> =
        client.ask(client.request(Method::GET, &["journal"]).query(&filter)).await?;
    entries.iter().try_for_each(|entry| show(entry, json))?;
    match entries.len() {
        _ if json => {}
        0 => say("The journal has no such entries.")?,
        count if count == args.limit => say(format!("These are the newest {count}; --limit shows more."))?,
        _ => {}
    }
    Ok(())
}

/// Ranges are printed page by page, since there may be millions.
async fn show_with_ranges(client: &Client, id: u64, json: bool) -> Result<()> {
    show(&client.get(&["journal", &id.to_string()]).await?, json)?;
    let mut after = None;
    loop {
        let page = client.ranges(id, after).await?;
        for range @ OffsetRange { topic, partition, from, to } in &page.ranges {
            if json {
                say_json(range)?;
            } else {
                say(format!(
                    "      {topic}, partition {partition}, offsets {from} to {}",
                    to.saturating_sub(1)
                ))?;
            }
        }
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}

fn show(entry: &JournalEntry, json: bool) -> Result<()> {
    if json {
        return Ok(say_json(entry)?);
    }
    let JournalEntry { id, at, pipeline, host, by, action, detail, reason, followed, dropped, replayed } =
        entry;
    say(format!("{id:<5} {at:.0}  {pipeline}  {action}  by {by}, on {host}"))?;
    let replay = (*dropped > 0).then(|| {
        let all = HumanCount(*dropped);
        match dropped.saturating_sub(*replayed) {
            0 => format!("{all}, all replayed"),
            left if left == *dropped => {
                format!("{all}; `weir replay {pipeline} --entry {id}` runs them, except on RabbitMQ")
            }
            left => format!(
                "{all}; `weir replay {pipeline} --entry {id}` runs the {} not yet replayed",
                HumanCount(left)
            ),
        }
    });
    let followed = &followed.clone().filter(|_| *replayed == 0);
    let detail = Some(detail.clone()).filter(|detail| !detail.is_empty());
    for (label, text) in [("what", &detail), ("why", reason), ("followed", followed), ("dropped", &replay)] {
        if let Some(text) = text {
            say(format!("      {label:9}{text}"))?;
        }
    }
    Ok(())
}

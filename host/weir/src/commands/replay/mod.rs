//! `weir replay`: copies messages that were read before to the pipeline's replay topic.
//!
//! No copy is made before the journal knows of the replay. Nothing remembers how far one got: a second
//! run copies everything again, and only the idempotency log keeps a message from running twice.

mod copier;
mod horizon;
mod journalled;
mod period;
mod reading;

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanCount;
use jiff::Timestamp;
use reqwest::Method;
use weir_api::{Access, FleetStatus, JournalEntry, ReplayEnd, ReplayKey, ReplayStart, client::Client};
use weir_brokers::Ability;
use weir_config::Pipeline;
use weir_core::{PriorityRule, side::clip_reason};

use self::{
    copier::{Copier, Tally},
    horizon::Horizon,
};
use super::change::Target;
use crate::{
    terminal::{ignore_closed_pipe, say, say_json},
    time,
};

#[derive(clap::Args)]
pub struct Args {
    /// Messages produced at or after this: a time such as 2026-05-01T12:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse, required_unless_present = "entry")]
    since: Option<Timestamp>,
    /// And before this [default: now]
    #[arg(long, value_name = "TIME", value_parser = time::parse, requires = "since")]
    until: Option<Timestamp>,
    /// The messages that this journal entry dropped
    #[arg(long, value_name = "ID", conflicts_with_all = ["since", "until"])]
    entry: Option<u64>,
    /// At most this many messages a second
    #[arg(long, value_name = "N", default_value = "1000")]
    rate: NonZeroU32,
    /// Also run messages that the idempotency log knows as done, and those whose ids have expired
    #[arg(long)]
    force: bool,
    /// Count what would be replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

enum Selection {
    Period { since: Timestamp, until: Timestamp },
    Entry(JournalEntry),
}

pub async fn run(args: Args) -> Result<()> {
    let connection = &args.target.connection;
    let config = connection.config.load_for_broker()?;
    let mut pipeline = config.pipeline(&args.target.pipeline)?.clone();
    if let Some(why) = pipeline.broker.lacks(Ability::KeepLog) {
        bail!("{why}, so there is nothing to replay; `weir dlq replay` sends dead letters back");
    }
    let client = connection.open(if args.dry_run { Access::Read } else { Access::Change })?;
    pipeline.priority = priority_in_force(&client, &pipeline).await?;
    let selection = args.selection(&client).await?;
    let broker = weir_runtime::connect(&config)?;
    pipeline.topics = weir_runtime::pipeline::source_topics(&*broker, &pipeline).await?;
    let registry = crate::args::registry_for(&config, &pipeline)?;
    let mut copier = Copier::new(&*broker, registry.as_ref(), &pipeline, &args).await?;
    let horizon = if args.force { None } else { Horizon::of(&client, &pipeline).await? };
    match (&horizon, &selection) {
        (Some(horizon), Selection::Period { since, until }) => {
            horizon.check_period(&copier, *since, *until).await?
        }
        (Some(horizon), Selection::Entry(entry)) => horizon.check_entry(entry)?,
        (None, _) => {}
    }

    let key = if args.dry_run { None } else { Some(args.journal(&client, &selection).await?) };
    let copied = match &selection {
        Selection::Period { since, until } => period::copy(&mut copier, *since, *until, horizon).await,
        Selection::Entry(entry) => journalled::copy(&mut copier, &client, entry).await,
    };
    let tally = copier.finish();

    let summary = summary(&tally, args.dry_run);
    let printed = if connection.json { say_json(&tally) } else { say(&summary) };
    if let Some(ReplayKey { key }) = key {
        let followed = match &copied {
            Ok(()) => summary,
            Err(error) => format!("{summary} It stopped early: {error:#}"),
        };
        let request = client.request(Method::PUT, &["replays", &key.to_string()]);
        let end = ReplayEnd { followed: clip_reason(&followed).to_owned() };
        // Failing now would invite a second replay.
        if let Err(error) = client.send(request.json(&end)).await {
            eprintln!("warning: the journal has this replay's start, but not its end: {error:#}");
        }
    }
    if tally.replayed > 0 && pipeline.idempotency.is_some() && !args.force {
        eprintln!("note: those that the idempotency log knows as done do not run again, unless with --force");
    }
    copied?;
    ignore_closed_pipe(printed.map_err(Into::into))
}

impl Args {
    async fn selection(&self, client: &Client) -> Result<Selection> {
        let Some(id) = self.entry else {
            let since = self.since.context("give --since or --entry")?;
            let until = self.until.unwrap_or_else(Timestamp::now);
            ensure!(
                since < until,
                "the range from {since:.3} to {until:.3} is empty; --since is the earlier time"
            );
            return Ok(Selection::Period { since, until });
        };
        let entry: JournalEntry = client.get(&["journal", &id.to_string()]).await?;
        let (ours, theirs) = (&self.target.pipeline, &entry.pipeline);
        ensure!(
            ours == theirs,
            "entry {id} is of pipeline {theirs:?}; `weir journal {ours}` lists this one's"
        );
        ensure!(entry.dropped > 0, "entry {id} dropped no messages; `weir journal {ours}` shows which did");
        Ok(Selection::Entry(entry))
    }

    async fn journal(&self, client: &Client, selection: &Selection) -> Result<ReplayKey> {
        let what = match selection {
            Selection::Period { since, until } => format!("the messages from {since:.3} to {until:.3}"),
            Selection::Entry(entry) => format!("the messages of entry {}", entry.id),
        };
        let forced = if self.force { ", forced past the idempotency log" } else { "" };
        let start = ReplayStart { detail: format!("{what}, at up to {}/s{forced}", self.rate) };
        let request = client.request(Method::POST, &["pipelines", &self.target.pipeline, "replays"]);
        client.ask(request.query(&self.target.caller()).json(&start)).await
    }
}

/// A copy carries its class, so it must get the one that the fleet would give it now.
async fn priority_in_force(client: &Client, pipeline: &Pipeline) -> Result<Option<PriorityRule>> {
    let status: FleetStatus = client.get(&["status"]).await?;
    let running = status.hosts.into_iter().filter(|host| host.live).flat_map(|host| host.pipelines);
    let set = running
        .filter(|running| running.name == pipeline.name)
        .find_map(|running| running.overrides.priority);
    Ok(set.or_else(|| pipeline.priority.clone()))
}

fn summary(tally: &Tally, dry_run: bool) -> String {
    let verb = if dry_run { "Would replay" } else { "Replayed" };
    let mut summary = format!("{verb} {}.", HumanCount(tally.replayed));
    if tally.gone > 0 {
        summary += &format!(" No longer in the broker: {}.", HumanCount(tally.gone));
    }
    if tally.truncated_partitions > 0 {
        summary += &format!(
            " On {} of the partitions, the start of the range may be no longer in the broker.",
            tally.truncated_partitions
        );
    }
    summary
}

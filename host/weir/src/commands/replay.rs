//! `weir replay`: copies messages that were read before to the pipeline's replay topic.
//!
//! No copy is made before the journal knows of the replay.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::Method;
use weir_api::{Access, ReplayEnd, ReplayKey, ReplayStart, client::Client};
use weir_core::side::clip_reason;
use weir_runtime::{
    hosts::Hosts,
    replay::{Options, Replay, Selection, require_log},
};

use super::change::Target;
use crate::{
    progress::Bar,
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
    /// Also run messages that the idempotency log knows as done or has forgotten, and drops that were replayed before
    #[arg(long)]
    force: bool,
    /// Count what would be replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = &args.target.connection;
    let config = connection.config.load_for_broker()?;
    let pipeline = config.pipeline(&args.target.pipeline)?;
    require_log(pipeline)?;
    let client = connection.open(if args.dry_run { Access::Read } else { Access::Change })?;
    let selection = args.selection(&client).await?;
    let (broker, registry) = (weir_runtime::connect(&config)?, crate::args::registry_for(&config, pipeline)?);
    let (options, bar) =
        (Options { rate: args.rate, force: args.force, dry_run: args.dry_run }, Bar::show()?);
    let (source, hosts) = ((&*broker, registry.as_ref()), Hosts::Remote(&client));
    let replay =
        Replay::prepare(source, hosts, pipeline.clone(), selection, options, bar.progress.clone()).await?;

    let key = if args.dry_run { None } else { Some(args.journal(&client, replay.describe()).await?) };
    let (tally, copied) = replay.run().await;
    let copied = copied.map_err(|error| match args.entry {
        _ if !bar.progress.stop.is_cancelled() => error,
        Some(_) => anyhow::anyhow!("interrupted; run it again to replay the rest"),
        None => anyhow::anyhow!("interrupted; a second run would start from the beginning"),
    });
    drop(bar);

    let summary = tally.summary(args.dry_run);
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
        Ok(Selection::Entry(Selection::entry(Hosts::Remote(client), &self.target.pipeline, id).await?))
    }

    async fn journal(&self, client: &Client, detail: String) -> Result<ReplayKey> {
        let request = client.request(Method::POST, &["pipelines", &self.target.pipeline, "replays"]);
        client.ask(request.query(&self.target.caller()).json(&ReplayStart { detail })).await
    }
}

//! Copies messages that were read before to the pipeline's replay topic.
//!
//! A journal entry remembers how many of its drops were replayed. Nothing remembers a period: a second
//! run copies everything again, and only the idempotency log keeps a message from running twice.

mod copier;
mod horizon;
mod journalled;
mod period;
mod reading;

use std::num::NonZeroU32;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use weir_api::JournalEntry;
use weir_brokers::{Ability, Broker};
use weir_config::Pipeline;
use weir_formats::Registry;

use self::{copier::Copier, horizon::Horizon};
pub use self::{copier::Tally, horizon::PastHorizon};
use crate::{hosts::Hosts, pipeline::source_topics, progress::Progress};

#[derive(Clone, Copy)]
pub struct Options {
    pub rate: NonZeroU32,
    /// Also what the idempotency log knows as done or has forgotten, and drops that were replayed before.
    pub force: bool,
    pub dry_run: bool,
}

pub enum Selection {
    Period { since: Timestamp, until: Timestamp },
    Entry(JournalEntry),
}

pub struct Replay<'a> {
    copier: Copier<'a>,
    hosts: Hosts<'a>,
    horizon: Option<Horizon<'a>>,
    selection: Selection,
}

impl Selection {
    pub async fn entry(hosts: Hosts<'_>, pipeline: &str, id: u64) -> Result<JournalEntry> {
        let entry = hosts.entry(id).await?;
        let theirs = &entry.pipeline;
        ensure!(
            pipeline == theirs,
            "entry {id} is of pipeline {theirs:?}; `weir journal {pipeline}` lists this one's"
        );
        ensure!(
            entry.dropped > 0,
            "entry {id} dropped no messages; `weir journal {pipeline}` shows which did"
        );
        Ok(entry)
    }
}

pub fn require_log(pipeline: &Pipeline) -> Result<()> {
    match pipeline.broker.lacks(Ability::KeepLog) {
        Some(why) => bail!("{why}, so there is nothing to replay; `weir dlq replay` sends dead letters back"),
        None => Ok(()),
    }
}

impl<'a> Replay<'a> {
    /// Refuses what cannot be done, and copies nothing yet.
    pub async fn prepare(
        (broker, registry): (&'a dyn Broker, Option<&'a Registry>),
        hosts: Hosts<'a>,
        mut pipeline: Pipeline,
        selection: Selection,
        options: Options,
        progress: Progress,
    ) -> Result<Self> {
        require_log(&pipeline)?;
        // A copy carries its class, so it must get the one that the fleet would give it now.
        let status = hosts.status().await?;
        let rule = status.live_members(&pipeline.name).find_map(|(_, it)| it.overrides.priority.clone());
        pipeline.priority = rule.or(pipeline.priority);
        pipeline.topics = source_topics(broker, &pipeline).await?;
        let horizon = if options.force { None } else { Horizon::of(hosts, &pipeline.name).await? };
        let copier = Copier::new(broker, registry, pipeline, options, progress).await?;
        match (&horizon, &selection) {
            (Some(horizon), Selection::Period { since, until }) => {
                horizon.check_period(&copier, *since, *until).await?
            }
            (Some(horizon), Selection::Entry(entry)) => horizon.check_entry(entry)?,
            (None, _) => {}
        }
        Ok(Self { copier, hosts, horizon, selection })
    }

    /// For the journal, which must have it before the first copy is made.
    pub fn describe(&self) -> String {
        let what = match &self.selection {
            Selection::Period { since, until } => format!("the messages from {since:.3} to {until:.3}"),
            Selection::Entry(entry) => format!("the messages of entry {}", entry.id),
        };
        let Options { rate, force, .. } = self.copier.options;
        format!("{what}, at up to {rate}/s{}", if force { ", forced past the idempotency log" } else { "" })
    }

    /// The tally holds even if it fails or is stopped.
    pub async fn run(mut self) -> (Tally, Result<()>) {
        let copied = match &self.selection {
            Selection::Period { since, until } => {
                period::copy(&mut self.copier, *since, *until, self.horizon).await
            }
            Selection::Entry(entry) => journalled::copy(&mut self.copier, self.hosts, entry).await,
        };
        (self.copier.tally, copied)
    }
}

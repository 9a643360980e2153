//! What each kind of job is asked, and what it does.

use std::num::NonZeroU32;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::task::JoinHandle;
use utoipa::ToSchema;
use uuid::Uuid;
use weir_core::side::clip_reason;

use super::board::{End, Job};
use crate::{
    admin::{
        Api,
        error::ApiError,
        input::{MAX_TEXT_BYTES, Order, within},
    },
    control::{Control, commands},
    dead_letters::{self, DeadLetters, Filter},
    find::{Question, Subject},
    hosts::Hosts,
    replay::{self, Selection},
};

const USUAL_RATE: NonZeroU32 = NonZeroU32::new(1000).expect("not zero");

type Started = Result<(Job, JoinHandle<End>), ApiError>;

/// A letter must meet every condition that is given.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadLetterReplay {
    /// With this text anywhere in the reason.
    reason: Option<String>,
    /// With exactly this class of reason.
    class: Option<String>,
    key: Option<String>,
    id: Option<String>,
    /// Dead-lettered at or after this.
    #[schema(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Dead-lettered before this.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// At most this many a second.
    #[schema(value_type = Option<u32>, minimum = 1)]
    rate: Option<NonZeroU32>,
    /// Count, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Also replay letters that are older than the pipeline's ids.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DropReplay {
    /// The journal entry that has the drops.
    entry: u64,
    /// Only its first so many, since an entry grows while its drops go on.
    up_to: Option<u64>,
    /// At most this many a second: 1000 unless given.
    #[schema(value_type = Option<u32>, minimum = 1)]
    rate: Option<NonZeroU32>,
    /// Count, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Also those that were replayed before, or that the idempotency log knows as done.
    #[serde(default)]
    force: bool,
}

/// Takes a key or an id.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    key: Option<String>,
    id: Option<String>,
    /// Produced at or after this.
    #[schema(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Produced before this.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
}

pub fn replay_dead_letters(
    api: &Api,
    Order { pipeline, intent }: Order,
    request: DeadLetterReplay,
) -> Started {
    let DeadLetterReplay { reason, class, key, id, since, until, rate, dry_run, force } = request;
    within("the body's `reason`", reason.as_deref().unwrap_or_default(), MAX_TEXT_BYTES)?;
    let id = id.as_deref().map(dead_letters::parse_id).transpose().map_err(ApiError::bad)?;
    let (filter, control) = (Filter { since, until, reason, class, key, id }, api.control()?);
    let letters = DeadLetters::on(&control, &pipeline)?;
    let job = Job {
        pipeline: pipeline.clone(),
        by: intent.by.clone(),
        what: describe(&filter),
        changes: !dry_run,
        ..Job::default()
    };
    api.jobs.start(job, |progress| async move {
        let options = dead_letters::replay::Options { dry_run, rate, force };
        let entry = match dry_run {
            true => None,
            false => Some(commands::note(&control, &pipeline, "replay", describe(&filter), intent).await?),
        };
        let (ended, tally) = match dead_letters::replay::Replay::begin(&letters, options).await {
            Ok(mut replay) => (replay.run(&filter, &progress).await, replay.tally),
            Err(error) => (Err(error), Default::default()),
        };
        let (replayed, skipped) = (tally.replayed, tally.skipped);
        let summary = match dry_run {
            true => format!("Would replay {replayed} and skip {skipped}."),
            false => format!("Replayed {replayed} and skipped {skipped}."),
        };
        Ok(journal(&control, entry, End::of(summary, tally, ended)).await)
    })
}

pub fn replay_drops(api: &Api, Order { pipeline, intent }: Order, request: DropReplay) -> Started {
    let (DropReplay { entry, up_to, rate, dry_run, force }, control) = (request, api.control()?);
    let config = control.pipelines.get(&pipeline)?.config.clone();
    let what = format!("the drops of entry {entry}");
    let job =
        Job { pipeline: pipeline.clone(), by: intent.by.clone(), what, changes: !dry_run, ..Job::default() };
    api.jobs.start(job, |progress| async move {
        let (hosts, registry) = (Hosts::Here(&control), control.services.registry_of(&config));
        let mut entry = Selection::entry(hosts, &pipeline, entry).await?;
        entry.dropped = entry.dropped.min(up_to.unwrap_or(u64::MAX));
        let options = replay::Options { rate: rate.unwrap_or(USUAL_RATE), force, dry_run };
        let source = (&*control.services.broker, registry.as_ref());
        let replay = replay::Replay::prepare(
            source,
            hosts,
            (*config).clone(),
            Selection::Entry(entry),
            options,
            progress,
        )
        .await?;
        let key = match dry_run {
            true => None,
            false => Some(commands::note(&control, &pipeline, "replay", replay.describe(), intent).await?),
        };
        let (tally, ended) = replay.run().await;
        Ok(journal(&control, key, End::of(tally.summary(dry_run), tally, ended)).await)
    })
}

pub fn find(
    api: &Api,
    Order { pipeline, intent }: Order,
    Search { key, id, since, until }: Search,
) -> Started {
    let subject = match (key, id) {
        (Some(key), None) => Subject::Key(key),
        (None, Some(id)) => Subject::Id(dead_letters::parse_id(&id).map_err(ApiError::bad)?),
        _ => return Err(ApiError::bad("give either `key` or `id`")),
    };
    let (question, control) = (Question { subject, since, until }, api.control()?);
    question.check().map_err(ApiError::bad)?;
    let config = control.pipelines.get(&pipeline)?.config.clone();
    let job = Job { pipeline, by: intent.by, what: "a search".to_owned(), ..Job::default() };
    api.jobs.start(job, |progress| async move {
        let registry = control.services.registry_of(&config);
        let source = (&*control.services.broker, registry.as_ref());
        let answer =
            crate::find::find(source, Ok(Hosts::Here(&control)), &config, &question, &progress).await?;
        Ok(End::of(format!("Found {}.", answer.messages.len()), answer, Ok(())))
    })
}

async fn journal(control: &Control, entry: Option<Uuid>, end: End) -> End {
    if let Some(entry) = entry {
        let early = end.problem.iter().map(|why| format!(" It stopped early: {why}"));
        let followed = String::from_iter(end.summary.iter().cloned().chain(early));
        control.fleet().follow_up(entry, clip_reason(&followed)).await.ok();
    }
    end
}

/// The key and the reason stay out, since the read-only token reads the journal.
fn describe(Filter { since, until, reason, class, key, id }: &Filter) -> String {
    let conditions = [
        Some("dead letters".to_owned()),
        id.map(|id| format!("of message {id}")),
        key.as_ref().map(|_| "of one key".to_owned()),
        reason.as_ref().or(class.as_ref()).map(|_| "chosen by their reason".to_owned()),
        since.map(|time| format!("since {time:.0}")),
        until.map(|time| format!("until {time:.0}")),
    ];
    Vec::from_iter(conditions.into_iter().flatten()).join(" ")
}

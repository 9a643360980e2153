//! `replay`: copies dead letters to the pipeline's replay topic.
//!
//! The broker takes a batch's copies together with the note that they were made, so a replay can
//! end at any moment. It reads only what was there at its start: a message that fails again waits
//! for the next replay.

use std::{
    collections::HashSet,
    io::{Write, stdout},
    mem::take,
    num::NonZeroU32,
    time::Duration,
};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use weir_brokers::{Replayed, Replayer};
use weir_engine::{MessageId, Offset, Publish};

use super::{
    Filter,
    letters::{DeadLetters, Letter},
};

const BATCH_LETTERS: usize = 2000;
const BATCH_BYTES: usize = 8 << 20;
/// Under a rate limit, so that the pipeline gets an even flow.
const BATCHES_PER_SECOND: u32 = 10;
/// A crash can dead-letter one message twice, never far apart. This many are remembered, at least.
const RECENT_MESSAGES: usize = 100_000;

pub struct Options {
    pub dry_run: bool,
    pub rate: Option<NonZeroU32>,
    pub json: bool,
}

#[derive(Default, Serialize)]
struct Tally {
    replayed: u64,
    /// Met the filter, but were replayed before, are twins, or are not Weir's.
    skipped: u64,
}

enum Mode {
    Rehearsal(Replayed),
    Real(Box<dyn Replayer>),
}

#[derive(Default)]
struct Batch {
    letters: Vec<(i32, Offset)>,
    copies: Vec<Publish>,
    bytes: usize,
}

type Identity = (MessageId, Option<(i32, Offset)>);

struct Replay<'a> {
    letters: &'a DeadLetters,
    mode: Mode,
    rate: Option<NonZeroU32>,
    next_batch_at: Instant,
    batch: Batch,
    /// The newer set first.
    recent: [HashSet<Identity>; 2],
    tally: Tally,
    stop: CancellationToken,
}

pub async fn run(letters: &DeadLetters, filter: &Filter, options: Options) -> Result<()> {
    super::require(letters, &letters.replay_topic).await?;
    let mode = if options.dry_run {
        Mode::Rehearsal(letters.broker.replayed(&letters.topic).await?)
    } else {
        Mode::Real(letters.broker.replayer(&letters.topic).await?)
    };
    let mut replay = Replay {
        letters,
        mode,
        rate: options.rate.filter(|_| !options.dry_run),
        next_batch_at: Instant::now(),
        batch: Batch::default(),
        recent: Default::default(),
        tally: Tally::default(),
        stop: stop_on_signal()?,
    };
    // It draws only on a terminal.
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} read, {eta} left")?);
    let result = replay.all(filter, &bar).await;
    bar.finish_and_clear();

    let Tally { replayed, skipped } = replay.tally;
    if options.json {
        writeln!(stdout(), "{}", serde_json::to_string(&replay.tally)?)?;
    } else if options.dry_run {
        writeln!(stdout(), "Would replay {replayed} and skip {skipped}.")?;
    } else {
        writeln!(stdout(), "Replayed {replayed} and skipped {skipped}.")?;
    }
    result
}

impl Replay<'_> {
    async fn all(&mut self, filter: &Filter, bar: &ProgressBar) -> Result<()> {
        let mut browser = self.letters.broker.browse(&self.letters.topic).await?;
        bar.set_length(browser.offsets());
        while let Some(letter) = unless_stopped(&self.stop, Letter::next(&mut *browser)).await?? {
            bar.inc(1);
            if filter.matches(&letter) {
                self.add(letter);
            }
            let most = self.rate.map_or(BATCH_LETTERS, |rate| (rate.get() / BATCHES_PER_SECOND) as usize);
            if self.batch.letters.len() >= most.clamp(1, BATCH_LETTERS) || self.batch.bytes >= BATCH_BYTES {
                self.send().await?;
            }
        }
        self.send().await
    }

    fn add(&mut self, Letter { partition, record, provenance }: Letter) {
        let replayed = match &self.mode {
            Mode::Rehearsal(replayed) => replayed,
            Mode::Real(replayer) => replayer.replayed(),
        };
        let Some(provenance) = provenance.filter(|_| !replayed.contains(partition, record.offset)) else {
            self.tally.skipped += 1;
            return;
        };
        self.batch.letters.push((partition, record.offset));
        if self.is_twin((provenance.id, provenance.position)) {
            self.tally.skipped += 1;
        } else {
            self.batch.bytes += record.weight();
            self.batch.copies.push(provenance.copy(&record, &self.letters.replay_topic));
        }
    }

    fn is_twin(&mut self, identity: Identity) -> bool {
        let [newer, older] = &mut self.recent;
        if newer.len() >= RECENT_MESSAGES {
            *older = take(newer);
        }
        older.contains(&identity) || !newer.insert(identity)
    }

    async fn send(&mut self) -> Result<()> {
        let Batch { letters, copies, .. } = take(&mut self.batch);
        if letters.is_empty() {
            return Ok(());
        }
        let count = copies.len() as u32;
        if let Some(rate) = self.rate {
            unless_stopped(&self.stop, sleep_until(self.next_batch_at)).await?;
            self.next_batch_at = Instant::now() + Duration::from_secs(count.into()) / rate.get();
        }
        // A signal waits for this: a transaction left open would hide later replays until it timed out.
        if let Mode::Real(replayer) = &mut self.mode {
            replayer.replay(&letters, copies).await?;
        }
        self.tally.replayed += u64::from(count);
        Ok(())
    }
}

async fn unless_stopped<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Result<T> {
    match stop.run_until_cancelled(work).await {
        Some(done) => Ok(done),
        None => bail!("interrupted; run it again to replay the rest"),
    }
}

fn stop_on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

//! `replay`: copies dead letters to the pipeline's replay topic.
//!
//! A letter counts as replayed only once the broker has its copy, so a replay can end at any
//! moment. It reads only what was there at its start: a message that fails again waits
//! for the next replay.

use std::{collections::HashSet, mem::take, num::NonZeroU32};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use weir_brokers::{Replayed, Replayer};
use weir_core::{MessageId, Offset, Publish, side::is_whole};

use super::{
    filter::Filter,
    letters::{DeadLetters, Letter},
};
use crate::{pace::Pace, pipeline::keep, progress::Progress, replay::PastHorizon};

/// A crash can dead-letter one message twice, never far apart. This many are remembered, at least.
const RECENT_MESSAGES: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Options {
    pub dry_run: bool,
    pub rate: Option<NonZeroU32>,
    pub force: bool,
}

/// A crash can leave a message both done and a dead letter. Only its id keeps it from running twice.
struct TooOld {
    letters: u64,
    horizon: Timestamp,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub replayed: u64,
    /// Met the filter, but were replayed before, are duplicates, lack a part of their record, or are not Weir's.
    pub skipped: u64,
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

type Identity = (MessageId, (i32, Offset));

pub struct Replay<'a> {
    letters: &'a DeadLetters,
    mode: Mode,
    pace: Pace,
    batch: Batch,
    /// The newer set first.
    recent: [HashSet<Identity>; 2],
    /// It holds even if the replay fails or is stopped.
    pub tally: Tally,
    /// `None` if letters of any age may go.
    too_old: Option<TooOld>,
}

impl<'a> Replay<'a> {
    pub async fn begin(letters: &'a DeadLetters, options: Options) -> Result<Self> {
        letters.require(&letters.replay_topic).await?;
        let mode = if options.dry_run {
            Mode::Rehearsal(letters.broker.replayed(&letters.topic).await?)
        } else {
            Mode::Real(letters.broker.replayer(&letters.topic).await?)
        };
        Ok(Self {
            letters,
            mode,
            pace: Pace::new(options.rate.filter(|_| !options.dry_run)),
            batch: Batch::default(),
            recent: Default::default(),
            tally: Tally::default(),
            too_old: (letters.ids_kept.filter(|_| !options.force))
                .map(|kept| TooOld { letters: 0, horizon: keep::ago(kept) }),
        })
    }

    pub async fn run(&mut self, filter: &Filter, progress: &Progress) -> Result<()> {
        let mut browser = match &mut self.mode {
            Mode::Rehearsal(_) => self.letters.broker.browse(&self.letters.topic).await?,
            Mode::Real(replayer) => replayer.browse().await?,
        };
        progress.expect(browser.offsets());
        while let Some(mut letter) = progress.unless_stopped(Letter::next(&mut *browser)).await?? {
            progress.advance(1);
            if progress.unless_stopped(filter.takes(self.letters, &mut letter)).await?? {
                self.add(letter);
            }
            if self.pace.is_full_batch(self.batch.letters.len(), self.batch.bytes) {
                self.send(progress).await?;
            }
        }
        self.send(progress).await?;
        let Some(TooOld { letters, horizon }) = self.too_old.take().filter(|old| old.letters > 0) else {
            return Ok(());
        };
        let cause = format!(
            "letters from before {horizon:.0} were left waiting ({letters}): ids that old may have expired, so a \
             message that was also done would run twice"
        );
        Err(PastHorizon { cause, flag: "use `weir dlq replay --force` to replay them" }.into())
    }

    fn add(&mut self, Letter { partition, record, provenance, .. }: Letter) {
        let replayed = match &self.mode {
            Mode::Rehearsal(replayed) => replayed,
            Mode::Real(replayer) => replayer.replayed(),
        };
        let Some(provenance) =
            provenance.filter(|_| is_whole(&record.headers) && !replayed.contains(partition, record.offset))
        else {
            self.tally.skipped += 1;
            return;
        };
        if let Some(old) =
            self.too_old.as_mut().filter(|old| record.timestamp_ms < old.horizon.as_millisecond())
        {
            old.letters += 1;
            return;
        }
        self.batch.letters.push((partition, record.offset));
        // Without a position, nothing shows that two letters with one id are one message.
        if provenance.position.is_some_and(|position| self.is_duplicate((provenance.id, position))) {
            self.tally.skipped += 1;
        } else {
            self.batch.bytes += record.weight();
            self.batch.copies.push(provenance.copy(&record, &self.letters.replay_topic));
        }
    }

    fn is_duplicate(&mut self, identity: Identity) -> bool {
        let [newer, older] = &mut self.recent;
        if newer.len() >= RECENT_MESSAGES {
            *older = take(newer);
        }
        older.contains(&identity) || !newer.insert(identity)
    }

    async fn send(&mut self, progress: &Progress) -> Result<()> {
        let Batch { letters, copies, .. } = take(&mut self.batch);
        if letters.is_empty() {
            return Ok(());
        }
        let count = copies.len();
        progress.unless_stopped(self.pace.turn(count)).await?;
        // A stop waits for this: a transaction left open would hide later replays until it timed out.
        if let Mode::Real(replayer) = &mut self.mode {
            replayer.replay(&letters, copies).await?;
        }
        self.tally.replayed += count as u64;
        Ok(())
    }
}

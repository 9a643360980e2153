//! Looks up where logs begin and end, and what a group has committed on them. Every call blocks.

use std::{borrow::Borrow, collections::HashMap, hash::Hash, ops::Range, sync::Arc};

use weir_core::Offset;

use super::{
    fault::{Code, Fault},
    native::{Bound, Client, Commit, Commits, Partition, Position, TopicState},
    stamp::{self, Resolved, Stamp},
};
use crate::Bookmarks;

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub first: Offset,
    /// As far as a reader of committed records can go.
    pub stable_end: Offset,
    pub end: Offset,
    pub commit: Option<Commit>,
    /// Of the leader that gave `stable_end`.
    pub leader_epoch: Option<i32>,
    /// Where it has parted from what was read of it, if `truncation.rs` found that it has.
    pub cut: Option<Offset>,
    /// What its commits are to carry, once [`Log::apply_stamp`] has said, and whether the broker's does.
    pub stamp: Stamp,
    pub is_stamped: bool,
}

impl Log {
    /// Leaves in `commit` only what holds for this log of `topic`.
    pub fn apply_stamp(&mut self, topic: &TopicState, partition: &Partition, bookmarks: &Bookmarks) {
        let here = Stamp::new(&topic.cluster_id, topic.id);
        Resolved { commit: self.commit, stamp: self.stamp, is_stamped: self.is_stamped } =
            stamp::resolve(self.commit.take(), here, partition, bookmarks);
    }
}

pub fn topic(admin: &Arc<Client>, name: &str) -> Result<TopicState, Fault> {
    answer(&admin.topic_states(&[name.to_owned()])?, name)
}

pub fn partitions(name: &str, state: &TopicState) -> Vec<Partition> {
    let topic: Arc<str> = name.into();
    (0..).take(state.led.len()).map(|index| Partition { topic: topic.clone(), index }).collect()
}

/// The offsets that can be read, for each partition in turn.
pub fn spans(admin: &Arc<Client>, partitions: &[Partition]) -> Result<Vec<Range<Offset>>, Fault> {
    let (firsts, ends) =
        (admin.offsets(partitions, Bound::First)?, admin.offsets(partitions, Bound::StableEnd)?);
    partitions.iter().map(|partition| Ok(answer(&firsts, partition)?..answer(&ends, partition)?)).collect()
}

/// How far a reader of committed records can go, and how many records an open transaction keeps from it.
#[derive(Clone, Copy)]
pub struct End {
    pub position: Position,
    pub withheld: u64,
}

/// Leaves out the partitions that give no answer.
pub fn ends(admin: &Arc<Client>, partitions: &[Partition]) -> Result<HashMap<Partition, End>, Fault> {
    // In this order, what is written between the two questions does not pass for withheld.
    let written = admin.offsets(partitions, Bound::End)?;
    let end = |(partition, position): (Partition, Result<Position, Fault>)| {
        let position = position.ok()?;
        let withheld = answer(&written, &partition).map_or(0, |written| position.offset.until(written));
        Some((partition, End { position, withheld }))
    };
    Ok(admin.positions(partitions, Bound::StableEnd)?.into_iter().filter_map(end).collect())
}

/// Like [`spans`], but each begins at its first record with a timestamp of `since_ms` or later.
pub fn spans_since(
    admin: &Arc<Client>,
    partitions: &[Partition],
    since_ms: i64,
) -> Result<Vec<Range<Offset>>, Fault> {
    let starts = admin.offsets(partitions, Bound::Since(since_ms))?;
    let ends = admin.offsets(partitions, Bound::StableEnd)?;
    let span = |partition| {
        let end = answer(&ends, partition)?;
        Ok(answer(&starts, partition)?.min(end)..end)
    };
    partitions.iter().map(span).collect()
}

/// An answer for each partition in turn. `commits` are older than the ends, so one past its end means that the log went back.
///
/// Their failure is each partition's, since a coordinator that is busy with a rebalance is no outage.
pub fn inspect(
    admin: &Arc<Client>,
    partitions: &[Partition],
    commits: Result<Commits, Fault>,
) -> Result<Vec<Result<Log, Fault>>, Fault> {
    let firsts = admin.offsets(partitions, Bound::First)?;
    let stable_ends = admin.positions(partitions, Bound::StableEnd)?;
    let ends = admin.offsets(partitions, Bound::End)?;
    let log = |partition| {
        let stable_end = answer(&stable_ends, partition)?;
        Ok(Log {
            first: answer(&firsts, partition)?,
            stable_end: stable_end.offset,
            leader_epoch: stable_end.leader_epoch,
            end: answer(&ends, partition)?,
            commit: answer(commits.as_ref().map_err(Fault::clone)?, partition)?,
            ..Log::default()
        })
    };
    Ok(partitions.iter().map(log).collect())
}

pub fn answer<K, Q, T>(answers: &HashMap<K, Result<T, Fault>>, key: &Q) -> Result<T, Fault>
where
    K: Borrow<Q> + Eq + Hash,
    Q: Eq + Hash + ?Sized,
    T: Clone,
{
    answers
        .get(key)
        .cloned()
        .unwrap_or_else(|| Err(Fault::new(Code::Partial, "the broker's answer left it out")))
}

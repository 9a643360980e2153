//! What can be learnt of a group, and done for it, without joining it. Every call blocks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{Checkpoint, Offset};

use super::{
    fault::{Code, Fault},
    logs::{self, Log},
    native::{Client, GroupEvent, Member, PATIENCE, Partition, Position},
    settled,
    source::opening,
    stamp::{self, Stamp},
};
use crate::{Bookmarks, Start, StartingPoint};

/// A client of the group that subscribes to nothing.
pub struct GroupAdmin<'a> {
    pub admin: &'a Arc<Client>,
    pub member: Arc<Client>,
}

struct Standing {
    partition: Partition,
    /// As the broker has it, whether or not it holds for this log.
    committed: Option<Offset>,
    log: Log,
}

impl Standing {
    /// Under a `start` that applies.
    fn checkpoint(&self, start: Start) -> Option<Checkpoint> {
        match start {
            Start::Earliest => Some(opening(&self.log, None).checkpoint),
            Start::Latest => Some(Checkpoint::at(self.log.stable_end)),
            Start::Committed => None,
        }
    }
}

impl GroupAdmin<'_> {
    pub fn starting_points(&self, topic: &str, start: Start) -> Result<Vec<StartingPoint>, Fault> {
        let standings = self.standings(topic, &Bookmarks::default())?;
        let start = if standings.iter().any(|it| it.committed.is_some()) { Start::Earliest } else { start };
        let point = |standing: &Standing| {
            let (checkpoint, log) = (standing.checkpoint(start), &standing.log);
            StartingPoint {
                partition: standing.partition.index,
                committed: standing.committed,
                start: checkpoint.as_ref().map(|checkpoint| checkpoint.next.max(log.first)),
                checkpoint: checkpoint.unwrap_or_default(),
                end: log.stable_end,
                incarnation: log.stamp.incarnation(),
            }
        };
        Ok(standings.iter().map(point).collect())
    }

    /// Gives a partition for which `start` refuses to guess, if there is one.
    pub fn begin(
        &self,
        topics: &[String],
        start: Start,
        bookmarks: &Bookmarks,
    ) -> Result<Option<Partition>, Fault> {
        let mut standings = Vec::new();
        for topic in topics {
            standings.extend(self.standings(topic, bookmarks)?);
        }
        let has_committed = standings.iter().any(|Standing { partition, committed, log }| {
            let saved = bookmarks.first_of(&partition.topic).and_then(|text| Stamp::of_bookmark(&text));
            // After a failover, `committed` is there to refuse a group that was not mirrored.
            let counts = |saved: Stamp| start == Start::Latest || saved.shares_cluster_with(log.stamp);
            committed.is_some() || saved.is_some_and(counts)
        });
        let start = if has_committed { Start::Earliest } else { start };
        let mut starts = Vec::new();
        for standing in &standings {
            let Some(checkpoint) = standing.checkpoint(start) else {
                return Ok(Some(standing.partition.clone()));
            };
            starts.push((standing, checkpoint));
        }
        // In one request, so that a host which comes later finds a commit on every partition or on none.
        if start == Start::Latest {
            self.pin(&starts)?;
        }
        for (Standing { partition, log, .. }, checkpoint) in starts {
            // The partition's owner checks a commit of an earlier leader for a truncation.
            let leader_epoch = log.commit.as_ref().map_or(log.leader_epoch, |commit| commit.leader_epoch);
            bookmarks.set(&partition.topic, partition.index, log.stamp.bookmark(&checkpoint, leader_epoch));
        }
        Ok(None)
    }

    /// The broker checks the right to commit before it finds that there is no such partition.
    pub fn check_right_to_join(&self, topic: &str) -> Result<(), Fault> {
        let nowhere = Partition { topic: topic.into(), index: i32::MAX };
        match self.commit(&[(&nowhere, Position { offset: Offset(0), leader_epoch: None }, String::new())]) {
            Err(fault) if fault.code == Code::GroupAuthorizationFailed => Err(fault),
            _ => Ok(()),
        }
    }

    fn pin(&self, starts: &[(&Standing, Checkpoint)]) -> Result<(), Fault> {
        let commits = starts.iter().map(|(Standing { partition, log, .. }, checkpoint)| {
            let position = Position { offset: checkpoint.next, leader_epoch: log.leader_epoch };
            (partition, position, log.stamp.metadata(checkpoint, stamp::METADATA_BYTES))
        });
        use Code::*;
        match self.commit(&commits.collect::<Vec<_>>()) {
            // The group has members already, or a limit. Each partition's owner then commits its bookmark.
            Err(Fault {
                code:
                    UnknownMemberId
                    | IllegalGeneration
                    | RebalanceInProgress
                    | StaleMemberEpoch
                    | OffsetMetadataTooLarge,
                ..
            }) => Ok(()),
            answer => answer,
        }
    }

    fn commit(&self, commits: &[(&Partition, Position, String)]) -> Result<(), Fault> {
        let (mut member, asked) = (Member::new(&self.member, Arc::default())?, Instant::now());
        member.commit(commits)?;
        loop {
            match member.poll(Duration::from_millis(250)) {
                Some(GroupEvent::Committed(answer)) => return answer,
                Some(GroupEvent::Fault(fault)) => return Err(fault),
                _ => self.member.check_patience(asked)?,
            }
        }
    }

    fn standings(&self, topic: &str, bookmarks: &Bookmarks) -> Result<Vec<Standing>, Fault> {
        let state = logs::topic(self.admin, topic)?;
        let mut member = Member::new(&self.member, Arc::default())?;
        let mut first = Some(member.await_coordinator(&logs::partitions(topic, &state))?);
        settled(self.admin, topic, |partitions| {
            let commits = first.take().unwrap_or_else(|| self.member.commits(partitions, PATIENCE));
            let (mut logs, mut committed) = (logs::inspect(self.admin, partitions, commits)?, Vec::new());
            for (partition, log) in partitions.iter().zip(&mut logs) {
                let log = log.as_mut().map_err(|fault| fault.clone())?;
                committed.push(log.commit.as_ref().map(|commit| commit.offset));
                log.apply_stamp(&state, partition, bookmarks);
            }
            let standings = partitions.iter().cloned().zip(committed).zip(logs);
            standings
                .map(|((partition, committed), log)| Ok(Standing { partition, committed, log: log? }))
                .collect()
        })
    }
}

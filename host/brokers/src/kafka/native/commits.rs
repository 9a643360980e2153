//! Reads a group's commits, over the connection of a client that has that `group.id`.
//!
//! The admin API is not used for this. If one of its requests to a coordinator times out just before
//! the coordinator is found, librdkafka uses the freed request and aborts the process.

use std::{
    slice,
    time::{Duration, Instant},
};

use weir_core::Offset;

use super::{
    Client, GroupEvent, Member, Partition,
    admin::{Each, PATIENCE},
    check, items, millis,
    partitions::{entries, leader_epoch, list},
    sys,
};
use crate::kafka::fault::Fault;

pub type Commits = Each<Partition, Option<Commit>>;

#[derive(Clone, Debug)]
pub struct Commit {
    pub offset: Offset,
    /// Of a leader whose log held all that the commit calls finished.
    pub leader_epoch: Option<i32>,
    pub metadata: Vec<u8>,
}

impl Client {
    /// Blocks for one exchange over the connection that carries this member's heartbeats.
    pub fn reaches_coordinator(&self, partition: &Partition, wait: Duration) -> bool {
        self.commits(slice::from_ref(partition), wait).is_ok()
    }

    /// The answer may wait behind a rebalance, or for a transaction that has committed one of the offsets.
    pub fn commits(&self, partitions: &[Partition], wait: Duration) -> Result<Commits, Fault> {
        if partitions.is_empty() {
            return Ok(Commits::new());
        }
        let list = list(partitions, sys::RD_KAFKA_OFFSET_INVALID.into())?;
        // SAFETY: the list has an entry for each partition and outlives the call, and all that is read from it is copied.
        unsafe {
            // A partition that the answer leaves out must not pass for one without a commit.
            for entry in slice::from_raw_parts_mut((*list.ptr()).elems, partitions.len()) {
                entry.err = sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTIAL;
            }
            check(sys::rd_kafka_committed(self.raw(), list.ptr(), millis(wait)))?;
            self.observer.note_answer();
            let answer = |entry: &sys::rd_kafka_topic_partition_t| {
                let metadata =
                    items(entry.metadata.cast::<u8>(), entry.metadata_size).unwrap_or_default().to_vec();
                let (offset, leader_epoch) = (Offset(entry.offset), leader_epoch(entry));
                let commit = (entry.offset >= 0).then_some(Commit { offset, leader_epoch, metadata });
                (Partition::of(entry), check(entry.err).map(|()| commit))
            };
            Ok(entries(list.ptr()).iter().map(answer).collect())
        }
    }
}

impl Member {
    /// The coordinator's first answer about these commits, for a member that has not joined.
    ///
    /// A refusal of the group comes only as an event, and only once, while a question would wait on.
    pub fn await_coordinator(&mut self, partitions: &[Partition]) -> Result<Result<Commits, Fault>, Fault> {
        let (asked, mut wait) = (Instant::now(), Duration::from_millis(250));
        loop {
            match self.client().commits(partitions, wait) {
                Err(fault) if fault.is_silence() => {}
                answer => return Ok(answer),
            }
            if let Some(GroupEvent::Fault(fault)) = self.poll(Duration::ZERO) {
                return Err(fault);
            }
            self.client().check_patience(asked)?;
            wait = wait.saturating_mul(2).min(PATIENCE.saturating_sub(asked.elapsed()));
        }
    }
}

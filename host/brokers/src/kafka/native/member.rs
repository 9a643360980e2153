//! A group member that fetches nothing.
//!
//! It answers each rebalance with an empty assignment: the group's view of who owns what does not
//! depend on that answer. Feeds do the fetching, and so are not paused and emptied by every rebalance.

use std::{
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::TopicPartitionList;
use tokio::sync::Notify;

use super::{
    Client, Partition, Position, check, check_owned,
    partitions::{entries, list},
    queue::Queue,
    sys, text,
};
use crate::kafka::fault::{Code, Fault};

pub enum GroupEvent {
    /// Already answered.
    Assigned(Vec<Partition>),
    /// The group waits for [`Member::confirm_revocation`].
    Revoked(Vec<Partition>),
    Committed(Result<(), Fault>),
    Fault(Fault),
}

pub struct Member {
    queue: Queue,
    owes_confirmation: bool,
}

impl Member {
    pub fn new(client: &Arc<Client>, wake: Arc<Notify>) -> Result<Self, Fault> {
        let queue =
            Queue::of_group(client).ok_or(Fault::new(Code::InvalidArgument, "the group has no name"))?;
        Ok(Self { queue: queue.waking(wake), owes_confirmation: false })
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.queue.client
    }

    pub fn subscribe<'a>(&self, topics: impl Iterator<Item = &'a String>) -> Result<(), Fault> {
        let topics: Vec<_> =
            topics.map(|topic| Partition { topic: topic.as_str().into(), index: -1 }).collect();
        if topics.is_empty() {
            return self.unsubscribe();
        }
        let topics = list(&topics, sys::RD_KAFKA_OFFSET_INVALID.into())?;
        // SAFETY: the list is copied.
        check(unsafe { sys::rd_kafka_subscribe(self.client().raw(), topics.ptr()) })
    }

    /// Gives all partitions up and leaves the group, also as a static member.
    pub fn unsubscribe(&self) -> Result<(), Fault> {
        // SAFETY: the client is alive.
        check(unsafe { sys::rd_kafka_unsubscribe(self.client().raw()) })
    }

    pub fn poll(&mut self, wait: Duration) -> Option<GroupEvent> {
        loop {
            let event = self.queue.poll(wait)?;
            // SAFETY: the list is null or belongs to the event, which outlives its use.
            let entries = unsafe { entries(sys::rd_kafka_event_topic_partition_list(event.0)) };
            let partitions = || entries.iter().map(|entry| unsafe { Partition::of(entry) }).collect();
            return Some(match (event.kind(), event.result()) {
                (sys::RD_KAFKA_EVENT_OFFSET_COMMIT, result) => GroupEvent::Committed(
                    result.and_then(|()| entries.iter().try_for_each(|entry| check(entry.err))),
                ),
                (sys::RD_KAFKA_EVENT_REBALANCE, Err(fault)) if fault.code == Code::AssignPartitions => {
                    self.answer(true).map_or_else(GroupEvent::Fault, |()| GroupEvent::Assigned(partitions()))
                }
                (sys::RD_KAFKA_EVENT_REBALANCE, _) => {
                    self.owes_confirmation = true;
                    GroupEvent::Revoked(partitions())
                }
                (_, Err(fault)) => GroupEvent::Fault(fault),
                (_, Ok(())) => continue,
            });
        }
    }

    pub fn owes_confirmation(&self) -> bool {
        self.owes_confirmation
    }

    /// Whether the revocation under way is of partitions that others may own already.
    pub fn has_lost_assignment(&self) -> bool {
        // SAFETY: the client is alive.
        unsafe { sys::rd_kafka_assignment_lost(self.client().raw()) != 0 }
    }

    pub fn confirm_revocation(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.owes_confirmation) { self.answer(false) } else { Ok(()) }
    }

    fn answer(&self, assigning: bool) -> Result<(), Fault> {
        let (client, nothing) = (self.client().raw(), TopicPartitionList::new());
        // SAFETY: the list is copied, and the errors are ours.
        unsafe {
            match (text(sys::rd_kafka_rebalance_protocol(client)) == "COOPERATIVE", assigning) {
                (true, true) => check_owned(sys::rd_kafka_incremental_assign(client, nothing.ptr())),
                (true, false) => check_owned(sys::rd_kafka_incremental_unassign(client, nothing.ptr())),
                (false, true) => check(sys::rd_kafka_assign(client, nothing.ptr())),
                (false, false) => check(sys::rd_kafka_assign(client, ptr::null())),
            }
        }
    }

    /// Answered by one [`GroupEvent::Committed`]. No rebalance completes before that.
    pub fn commit(&self, commits: &[(&Partition, Position, String)]) -> Result<(), Fault> {
        let mut list = TopicPartitionList::with_capacity(commits.len());
        for (index, (partition, Position { offset, leader_epoch }, metadata)) in commits.iter().enumerate() {
            let mut entry = list.add_partition(&partition.topic, partition.index);
            entry
                .set_offset(rdkafka::Offset::Offset(offset.0))
                .map_err(|error| Fault::new(Code::InvalidArgument, error))?;
            if !metadata.is_empty() {
                entry.set_metadata(metadata);
            }
            // SAFETY: the list has just been given this entry.
            unsafe {
                let entry = (*list.ptr()).elems.add(index);
                sys::rd_kafka_topic_partition_set_leader_epoch(entry, leader_epoch.unwrap_or(-1));
            }
        }
        // SAFETY: the list is copied, and the answer goes to our queue.
        check(unsafe {
            sys::rd_kafka_commit_queue(self.client().raw(), list.ptr(), self.queue.raw, None, ptr::null_mut())
        })
    }

    /// Blocks until the group is left or the deadline has passed.
    pub fn leave(mut self, deadline: Instant) {
        let client = self.client().raw();
        // SAFETY: the client is alive, and the error is ours.
        if unsafe { check_owned(sys::rd_kafka_consumer_close_queue(client, self.queue.raw)) }.is_err() {
            return;
        }
        while unsafe { sys::rd_kafka_consumer_closed(client) } == 0 && Instant::now() < deadline {
            let _ = self.confirm_revocation();
            self.poll(Duration::from_millis(5));
        }
    }
}

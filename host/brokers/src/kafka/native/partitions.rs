//! Lists of partitions, to and from librdkafka.

use std::{fmt, sync::Arc};

use rdkafka::TopicPartitionList;
use weir_core::Offset;

use super::{c_string, items, sys, text};
use crate::kafka::fault::Fault;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    pub topic: Arc<str>,
    pub index: i32,
}

/// An offset in the log as one leader has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: Offset,
    pub leader_epoch: Option<i32>,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic `{}`", self.index, self.topic)
    }
}

impl Partition {
    /// # Safety
    /// `entry` is part of a live list.
    pub(super) unsafe fn of(entry: &sys::rd_kafka_topic_partition_t) -> Self {
        Self { topic: unsafe { text(entry.topic) }.into(), index: entry.partition }
    }
}

/// # Safety
/// `entry` is part of a live list.
pub(super) unsafe fn leader_epoch(entry: &sys::rd_kafka_topic_partition_t) -> Option<i32> {
    Some(unsafe { sys::rd_kafka_topic_partition_get_leader_epoch(entry) }).filter(|epoch| *epoch >= 0)
}

/// A list in which every partition has `offset`, which may be one of librdkafka's logical ones.
pub(super) fn list(partitions: &[Partition], offset: i64) -> Result<TopicPartitionList, Fault> {
    let list = TopicPartitionList::with_capacity(partitions.len());
    for partition in partitions {
        let topic = c_string(&partition.topic)?;
        // SAFETY: the list copies the name and returns the new entry.
        unsafe {
            (*sys::rd_kafka_topic_partition_list_add(list.ptr(), topic.as_ptr(), partition.index)).offset =
                offset
        };
    }
    Ok(list)
}

/// # Safety
/// `list` is null or outlives `'a`.
pub(super) unsafe fn entries<'a>(
    list: *const sys::rd_kafka_topic_partition_list_t,
) -> &'a [sys::rd_kafka_topic_partition_t] {
    unsafe { list.as_ref().and_then(|list| items(list.elems, list.cnt as usize)).unwrap_or_default() }
}

//! Fetches partitions outside any group, all into one queue.
//!
//! librdkafka fetches only while that queue is as good as empty. So it holds one response from each
//! broker at most, however many partitions there are, and who stops taking messages stops the fetching.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ffi::CString,
    ptr,
    sync::Arc,
};

use tokio::sync::Notify;
use weir_core::Offset;

use super::{
    Client, Message, Partition, Position, c_string, check, check_owned, partitions::list, queue::Queue, sys,
};
use crate::kafka::fault::{Code, Fault};

/// With this many messages or bytes of payload in the queue, nothing more is fetched.
pub const FULL_QUEUE: usize = 4;
pub const FULL_QUEUE_BYTES: usize = 1 << 20;
const MAX_AT_ONCE: usize = 1024;

pub struct Fetcher {
    taken: VecDeque<*mut sys::rd_kafka_message_t>,
    topics: HashMap<Arc<str>, Topic>,
    started: HashSet<Partition>,
    queue: Queue,
}

struct Topic {
    raw: *mut sys::rd_kafka_topic_t,
    name: CString,
}

// SAFETY: messages and topic handles are not tied to a thread.
unsafe impl Send for Fetcher {}

impl Fetcher {
    /// `wake` is notified when there are messages again, after [`Self::next`] gave none.
    pub fn new(client: &Arc<Client>, wake: Arc<Notify>) -> Self {
        let queue = Queue::new(client).waking(wake);
        Self { taken: VecDeque::new(), topics: HashMap::new(), started: HashSet::new(), queue }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.queue.client
    }

    pub fn start(&mut self, partition: &Partition, from: Offset) -> Result<(), Fault> {
        self.stop(partition);
        let topic = self.topic(&partition.topic)?;
        // SAFETY: the topic and the queue are alive.
        if unsafe { sys::rd_kafka_consume_start_queue(topic, partition.index, from.0, self.queue.raw) } != 0 {
            return Err(last_fault());
        }
        self.started.insert(partition.clone());
        Ok(())
    }

    /// Before it fetches, the client asks the leader whether its log still leads up to `position`.
    pub fn start_checked(&mut self, partition: &Partition, position: Position) -> Result<(), Fault> {
        self.start(partition, position.offset)?;
        let list = list(std::slice::from_ref(partition), position.offset.0)?;
        // SAFETY: the list has one entry and is copied, and the error is ours.
        unsafe {
            let leader_epoch = position.leader_epoch.unwrap_or(-1);
            sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems, leader_epoch);
            check_owned(sys::rd_kafka_seek_partitions(self.client().raw(), list.ptr(), 0))
        }
    }

    /// Nothing that was fetched for the partition is given out any more. Waits for no broker.
    pub fn stop(&mut self, partition: &Partition) {
        let Some(topic) = self.topics.get(&partition.topic).filter(|_| self.started.remove(partition)) else {
            return;
        };
        // SAFETY: the topic is alive, the partition's queue is checked and released, and each message has one owner.
        unsafe {
            let own = sys::rd_kafka_queue_get_partition(
                self.queue.client.raw(),
                topic.name.as_ptr(),
                partition.index,
            );
            sys::rd_kafka_consume_stop(topic.raw, partition.index);
            if !own.is_null() {
                // The answer to a fetch that is under way would stay in the partition's own queue.
                sys::rd_kafka_queue_forward(own, self.queue.raw);
                sys::rd_kafka_queue_destroy(own);
            }
        }
        self.taken.retain(|&raw| {
            let message = Message(raw);
            let stays = !message.is_from(partition);
            if stays {
                std::mem::forget(message);
            }
            stays
        });
    }

    /// The end of the log, as the latest answer to a fetch of this started partition gave it.
    pub fn high_watermark(&self, partition: &Partition) -> Option<Offset> {
        let (name, mut low, mut high) = (self.topics.get(&partition.topic)?.name.as_ptr(), -1, -1);
        // SAFETY: the client and the name are alive.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.client().raw(),
                name,
                partition.index,
                &mut low,
                &mut high,
            )
        };
        (high >= 0).then_some(Offset(high))
    }

    pub fn is_empty(&self) -> bool {
        self.taken.is_empty() && self.queued() == 0
    }

    #[inline]
    pub fn next(&mut self) -> Option<Message> {
        if self.taken.is_empty() {
            self.take_more();
        }
        self.taken.pop_front().map(Message)
    }

    pub fn queued(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_length(self.queue.raw) }
    }

    fn take_more(&mut self) {
        let mut messages = Vec::from(std::mem::take(&mut self.taken));
        // Transaction markers are in the queue but not in a batch, which can thus come back empty.
        while let queued @ 1.. = self.queued()
            && messages.is_empty()
        {
            // The last few go singly, so that the next fetch waits until this one has been given out.
            let wanted = queued.saturating_sub(FULL_QUEUE).clamp(1, MAX_AT_ONCE);
            messages.reserve(wanted);
            // SAFETY: librdkafka writes at most `wanted` pointers, and says how many.
            unsafe {
                let count =
                    sys::rd_kafka_consume_batch_queue(self.queue.raw, 0, messages.as_mut_ptr(), wanted);
                messages.set_len(count.try_into().unwrap_or(0));
            }
        }
        self.taken = messages.into();
    }

    fn topic(&mut self, topic: &Arc<str>) -> Result<*mut sys::rd_kafka_topic_t, Fault> {
        if let Some(topic) = self.topics.get(topic) {
            return Ok(topic.raw);
        }
        let name = c_string(topic)?;
        // SAFETY: the handle is checked, and released in `drop`.
        let raw = unsafe { sys::rd_kafka_topic_new(self.client().raw(), name.as_ptr(), ptr::null_mut()) };
        if raw.is_null() {
            return Err(last_fault());
        }
        self.topics.insert(topic.clone(), Topic { raw, name });
        Ok(raw)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.taken.drain(..).map(Message).for_each(drop);
        for partition in self.started.clone() {
            self.stop(&partition);
        }
        // SAFETY: each handle is ours, and is released once.
        self.topics.drain().for_each(|(_, topic)| unsafe { sys::rd_kafka_topic_destroy(topic.raw) });
    }
}

fn last_fault() -> Fault {
    // SAFETY: it only reads a variable of this thread.
    check(unsafe { sys::rd_kafka_last_error() }).err().unwrap_or(Fault::new(Code::Fail, "no reason"))
}

//! The records of one partition, fetched outside any group.
//!
//! A reader fetches for a partition only while its queue is as good as empty, and a feed empties
//! the queue only when it has handed out all that it took last time. So a partition holds two
//! fetches at most, whatever share of a record is key or headers, which librdkafka does not count.

use std::{
    collections::VecDeque,
    ffi::{c_char, c_void},
    mem::offset_of,
    ptr,
    sync::Arc,
};

use tokio::sync::Notify;
use weir_engine::{Header, Offset, Record};

use super::{Client, Partition, c_string, check, check_with, items, queue::Queue, sys};
use crate::kafka::fault::{Code, Fault};

pub enum Item {
    Record(Record),
    /// Nothing below this offset is still to come.
    End(Offset),
    /// What follows may have a hole in it: drop the feed.
    Fault(Fault),
}

/// A reader may have one feed of a partition at a time.
pub struct Feed {
    fetched: VecDeque<*mut sys::rd_kafka_message_t>,
    topic: *mut sys::rd_kafka_topic_t,
    index: i32,
    queue: Queue,
}

// SAFETY: messages and topic handles are not tied to a thread.
unsafe impl Send for Feed {}

impl Feed {
    pub fn start(
        reader: &Arc<Client>,
        partition: &Partition,
        from: Offset,
        wake: Arc<Notify>,
    ) -> Result<Self, Fault> {
        let name = c_string(&partition.topic)?;
        let queue = Queue::new(reader).waking(wake);
        reader.stir();
        // SAFETY: the topic handle is checked, and released here or in `drop`.
        unsafe {
            let failure =
                || check(sys::rd_kafka_last_error()).err().unwrap_or(Fault::new(Code::Fail, "no reason"));
            let topic = sys::rd_kafka_topic_new(reader.raw(), name.as_ptr(), ptr::null_mut());
            if topic.is_null() {
                return Err(failure());
            }
            if sys::rd_kafka_consume_start_queue(topic, partition.index, from.0, queue.raw) != 0 {
                let fault = failure();
                sys::rd_kafka_topic_destroy(topic);
                return Err(fault);
            }
            Ok(Self { fetched: VecDeque::new(), topic, index: partition.index, queue })
        }
    }

    /// After `None`, the feed's `wake` is notified when there is more.
    #[inline]
    pub fn pull(&mut self) -> Option<Item> {
        if self.fetched.is_empty() {
            self.refill();
        }
        let message = self.fetched.pop_front()?;
        // SAFETY: the message is ours, and nothing borrowed from it outlives this block.
        unsafe {
            let item = read(&*message);
            sys::rd_kafka_message_destroy(message);
            Some(item)
        }
    }

    fn refill(&mut self) {
        let mut messages = Vec::from(std::mem::take(&mut self.fetched));
        // Transaction markers are in the queue but not in a batch, which can thus come back empty.
        while messages.is_empty() {
            // SAFETY: librdkafka writes at most `queued` pointers, and says how many.
            unsafe {
                let queued = sys::rd_kafka_queue_length(self.queue.raw);
                if queued == 0 {
                    break;
                }
                self.queue.client.stir();
                messages.reserve(queued);
                let count =
                    sys::rd_kafka_consume_batch_queue(self.queue.raw, 0, messages.as_mut_ptr(), queued);
                messages.set_len(count.try_into().unwrap_or(0));
            }
        }
        self.fetched = messages.into();
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        // SAFETY: each is ours and is released once. Stopping waits for no broker.
        unsafe {
            self.fetched.drain(..).for_each(|message| sys::rd_kafka_message_destroy(message));
            sys::rd_kafka_consume_stop(self.topic, self.index);
            sys::rd_kafka_topic_destroy(self.topic);
        }
    }
}

#[inline]
unsafe fn read(message: &sys::rd_kafka_message_t) -> Item {
    use sys::rd_kafka_resp_err_t::{
        RD_KAFKA_RESP_ERR__PARTITION_EOF as END, RD_KAFKA_RESP_ERR_NO_ERROR as RECORD,
    };
    let offset = Offset(message.offset);
    unsafe {
        match message.err {
            RECORD => Item::Record(Record {
                offset,
                timestamp_ms: sys::rd_kafka_message_timestamp(message, ptr::null_mut()),
                key: copy(message.key, message.key_len),
                payload: copy(message.payload, message.len),
                headers: headers(message),
            }),
            END => Item::End(offset),
            code => check_with(code, sys::rd_kafka_message_errstr(message))
                .map_or_else(Item::Fault, |()| Item::End(offset)),
        }
    }
}

#[inline]
unsafe fn copy(bytes: *const c_void, len: usize) -> Option<Box<[u8]>> {
    unsafe { items(bytes.cast::<u8>(), len) }.map(Box::from)
}

/// The bundled librdkafka's `rd_kafka_header_t`. Its API gives a name only as a C string, which
/// would cut one that holds a NUL. The test of odd bytes fails if this layout ever changes.
#[repr(C)]
struct NativeHeader {
    serialized_len: usize,
    value_len: usize,
    name_len: usize,
    value: *const c_char,
    name: [c_char; 1],
}

#[inline]
unsafe fn headers(message: &sys::rd_kafka_message_t) -> Vec<Header> {
    let mut list = ptr::null_mut();
    unsafe {
        if sys::rd_kafka_message_headers(message, &mut list)
            == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__BAD_MSG
        {
            return vec![Header::text("weir-undecoded", "its headers are damaged, or more than 100,000")];
        }
        if list.is_null() {
            return Vec::new();
        }
        let header = |index| {
            let (mut name, mut value, mut value_len) = (ptr::null(), ptr::null(), 0);
            sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut value_len);
            let native = name.byte_sub(offset_of!(NativeHeader, name)).cast::<NativeHeader>();
            Header {
                name: copy(name.cast(), (*native).name_len).unwrap_or_default(),
                value: copy(value, value_len),
            }
        };
        (0..sys::rd_kafka_header_cnt(list)).map(header).collect()
    }
}

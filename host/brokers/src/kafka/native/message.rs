//! What a fetch brings: records, the ends of logs, and faults.

use std::{
    ffi::{CStr, c_void},
    ptr,
};

use weir_core::{Header, Offset, Record};

use super::{Partition, check_with, items, sys};
use crate::kafka::fault::Fault;

#[derive(Clone)]
pub enum Item {
    Record(Record),
    /// Nothing below this offset is still to come.
    End(Offset),
    /// What follows may have a hole in it.
    Fault(Fault),
}

/// Keeps its whole batch in memory, inflated. It must not outlive its [`Fetcher`](super::Fetcher).
pub struct Message(pub(super) *mut sys::rd_kafka_message_t);

// SAFETY: a message is not tied to a thread.
unsafe impl Send for Message {}

impl Message {
    #[inline]
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is ours, and not null.
        unsafe { &*self.0 }
    }

    #[inline]
    fn topic(&self) -> &CStr {
        let topic = self.fields().rkt;
        // SAFETY: the message holds its topic, and that its name.
        if topic.is_null() { c"" } else { unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(topic)) } }
    }

    pub fn partition(&self) -> Partition {
        Partition { topic: self.topic().to_string_lossy().into(), index: self.fields().partition }
    }

    #[inline]
    pub fn is_from(&self, partition: &Partition) -> bool {
        self.fields().partition == partition.index && self.topic().to_bytes() == partition.topic.as_bytes()
    }

    pub fn offset(&self) -> Offset {
        Offset(self.fields().offset)
    }

    /// Of the leader that wrote the record. Negative for anything else, and in the oldest log formats.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        // SAFETY: the message is ours.
        if self.is_record() { unsafe { sys::rd_kafka_message_leader_epoch(self.0) } } else { -1 }
    }

    #[inline]
    fn is_record(&self) -> bool {
        self.fields().err == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    /// A copy, which pins nothing.
    #[inline]
    pub fn read(&self) -> Item {
        let (message, offset) = (self.fields(), self.offset());
        // SAFETY: all that the message points to lives as long as it does.
        unsafe {
            match message.err {
                _ if self.is_record() => Item::Record(Record {
                    decoded: None,
                    offset,
                    timestamp_ms: sys::rd_kafka_message_timestamp(message, ptr::null_mut()),
                    key: copy(message.key, message.key_len),
                    payload: copy(message.payload, message.len),
                    headers: headers(message),
                }),
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF => Item::End(offset),
                code => check_with(code, sys::rd_kafka_message_errstr(message))
                    .map_or_else(Item::Fault, |()| Item::End(offset)),
            }
        }
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { sys::rd_kafka_message_destroy(self.0) }
    }
}

#[inline]
unsafe fn copy(bytes: *const c_void, len: usize) -> Option<Box<[u8]>> {
    unsafe { items(bytes.cast::<u8>(), len) }.map(Box::from)
}

/// librdkafka gives a name only as a C string, so one that holds a NUL ends there.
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
            let (mut name, mut value, mut value_len) = (c"".as_ptr(), ptr::null(), 0);
            sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut value_len);
            Header { name: CStr::from_ptr(name).to_bytes().into(), value: copy(value, value_len) }
        };
        (0..sys::rd_kafka_header_cnt(list)).map(header).collect()
    }
}

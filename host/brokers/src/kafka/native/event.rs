//! What librdkafka puts on a queue, or hands to a callback.

use std::ffi::c_int;

use super::{check_with, sys};
use crate::kafka::fault::Fault;

/// Owns an event that is not null.
pub(super) struct Event(pub *mut sys::rd_kafka_event_t);

impl Event {
    pub fn kind(&self) -> c_int {
        // SAFETY: the event is alive.
        unsafe { sys::rd_kafka_event_type(self.0) }
    }

    pub fn result(&self) -> Result<(), Fault> {
        // SAFETY: the event is alive.
        unsafe { check_with(sys::rd_kafka_event_error(self.0), sys::rd_kafka_event_error_string(self.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { sys::rd_kafka_event_destroy(self.0) }
    }
}

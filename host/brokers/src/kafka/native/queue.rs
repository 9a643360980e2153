//! librdkafka's queues.

use std::{ffi::c_void, ptr, sync::Arc, time::Duration};

use tokio::sync::Notify;

use super::{Client, event::Event, millis, sys};

pub(super) struct Queue {
    pub raw: *mut sys::rd_kafka_queue_t,
    wake: Option<Arc<Notify>>,
    pub client: Arc<Client>,
}

// SAFETY: a queue has a lock of its own.
unsafe impl Send for Queue {}

impl Queue {
    pub fn new(client: &Arc<Client>) -> Self {
        // SAFETY: the client is alive.
        Self { raw: unsafe { sys::rd_kafka_queue_new(client.raw()) }, wake: None, client: client.clone() }
    }

    /// `None` for a client without a group.
    pub fn of_group(client: &Arc<Client>) -> Option<Self> {
        // SAFETY: the client is alive.
        let raw = unsafe { sys::rd_kafka_queue_get_consumer(client.raw()) };
        (!raw.is_null()).then(|| Self { raw, wake: None, client: client.clone() })
    }

    /// Notifies `wake` only when the queue stops being empty: who waits must have emptied it first.
    pub fn waking(mut self, wake: Arc<Notify>) -> Self {
        unsafe extern "C" fn notify(_: *mut sys::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: the queue holds `wake` until it has removed this callback.
            unsafe { &*wake.cast::<Notify>() }.notify_one();
        }
        // SAFETY: as above.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.raw, Some(notify), Arc::as_ptr(&wake).cast_mut().cast())
        };
        self.wake = Some(wake);
        self
    }

    /// The event is to be dropped before the queue.
    pub fn poll(&self, wait: Duration) -> Option<Event> {
        // SAFETY: the queue is alive.
        let event = unsafe { sys::rd_kafka_queue_poll(self.raw, millis(wait)) };
        (!event.is_null()).then(|| Event(event))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the callback runs under the queue's lock, so it is not running once it is removed.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.raw, None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.raw);
        }
    }
}

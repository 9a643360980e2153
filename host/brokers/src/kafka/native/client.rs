//! One librdkafka instance. Its own background thread serves errors, receipts and token
//! refreshes, so a client that nobody polls piles nothing up.

use std::{
    ffi::{c_char, c_int, c_void},
    mem::ManuallyDrop,
    ptr,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rdkafka::{ClientConfig, error::KafkaError};

use super::{ErrorBuffer, c_string, check_owned, event::Event, receipt, sys, text};
use crate::kafka::{
    fault::{Code, Fault},
    observer::Observer,
};

/// Destroying a client has no deadline of its own. After this long it goes on unattended.
const DESTROY_WAIT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Role {
    Consumer,
    Producer,
}

pub struct Client {
    handle: Handle,
    pub observer: Arc<Observer>,
}

#[derive(Clone, Copy)]
struct Handle(*mut sys::rd_kafka_t);

// SAFETY: librdkafka's client functions may be called from any thread.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

impl Client {
    pub fn new(role: Role, config: &ClientConfig, observer: Observer) -> Result<Arc<Self>, Fault> {
        // Left to librdkafka, OpenSSL would free itself at exit, under the threads of a client that is still going.
        openssl_sys::init();
        let observer = Arc::new(observer);
        let refused = |why: &str| Fault::new(Code::InvalidArgument, observer.redact(why));
        let config = config.create_native_config().map_err(|error| match error {
            KafkaError::ClientConfig(_, why, ..) => refused(&why),
            _ => refused("a property has a NUL character"),
        })?;
        let (kind, events) = match role {
            Role::Consumer => (sys::rd_kafka_type_t::RD_KAFKA_CONSUMER, sys::RD_KAFKA_EVENT_REBALANCE),
            Role::Producer => (sys::rd_kafka_type_t::RD_KAFKA_PRODUCER, sys::RD_KAFKA_EVENT_DR),
        };
        let mut error_text: ErrorBuffer = [0; _];
        // SAFETY: the observer outlives the handle (see `drop`). A new client owns its configuration.
        unsafe {
            sys::rd_kafka_conf_set_opaque(config.ptr(), Arc::as_ptr(&observer).cast_mut().cast());
            sys::rd_kafka_conf_set_events(config.ptr(), events | sys::RD_KAFKA_EVENT_ERROR);
            sys::rd_kafka_conf_set_log_cb(config.ptr(), Some(on_log));
            sys::rd_kafka_conf_set_background_event_cb(config.ptr(), Some(on_event));
            let handle = sys::rd_kafka_new(kind, config.ptr(), error_text.as_mut_ptr(), error_text.len());
            if handle.is_null() {
                return Err(refused(&text(error_text.as_ptr())));
            }
            let _owned_by_client = ManuallyDrop::new(config);
            let queues = [sys::rd_kafka_queue_get_main(handle), sys::rd_kafka_queue_get_background(handle)];
            sys::rd_kafka_queue_forward(queues[0], queues[1]);
            queues.into_iter().for_each(|queue| sys::rd_kafka_queue_destroy(queue));
            Ok(Arc::new(Self { handle: Handle(handle), observer }))
        }
    }

    pub(super) fn raw(&self) -> *mut sys::rd_kafka_t {
        self.handle.0
    }

    /// For its next PLAIN or SCRAM login. Connections that are open stay.
    pub fn set_login(&self, user: &str, password: &str) {
        let set = c_string(user).and_then(|user| {
            let password = c_string(password)?;
            // SAFETY: the strings are copied, and the error is the caller's to destroy.
            unsafe {
                check_owned(sys::rd_kafka_sasl_set_credentials(self.raw(), user.as_ptr(), password.as_ptr()))
            }
        });
        if let Err(fault) = set {
            self.observer.note(&fault);
        }
    }

    /// What has put this client out of use for good, if anything has.
    pub fn fatal_fault(&self) -> Option<Fault> {
        let mut error_text: ErrorBuffer = [0; _];
        // SAFETY: the buffer is as long as it is said to be.
        unsafe {
            let code = sys::rd_kafka_fatal_error(self.raw(), error_text.as_mut_ptr(), error_text.len());
            super::check_with(code, error_text.as_ptr()).err()
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let (handle, observer) = (self.handle, ManuallyDrop::new(self.observer.clone()));
        let (done, destroyed) = mpsc::channel::<()>();
        // If no thread can be had, the client and its observer are leaked together.
        let _ = thread::Builder::new().name("kafka-destroy".into()).spawn(move || {
            handle.destroy();
            drop((ManuallyDrop::into_inner(observer), done));
        });
        let _ = destroyed.recv_timeout(DESTROY_WAIT);
    }
}

impl Handle {
    fn destroy(self) {
        // SAFETY: every queue, topic and message holds the client, so none is left.
        unsafe {
            if sys::rd_kafka_type(self.0) == sys::rd_kafka_type_t::RD_KAFKA_PRODUCER {
                // Hands back the receipts of records that are still under way.
                sys::rd_kafka_purge(self.0, sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT);
                sys::rd_kafka_flush(self.0, 1000);
            }
            let main = sys::rd_kafka_queue_get_main(self.0);
            sys::rd_kafka_queue_forward(main, ptr::null_mut());
            sys::rd_kafka_queue_destroy(main);
            sys::rd_kafka_destroy_flags(self.0, sys::RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
        }
    }
}

unsafe extern "C" fn on_log(
    client: *const sys::rd_kafka_t,
    level: c_int,
    facility: *const c_char,
    line: *const c_char,
) {
    // SAFETY: the opaque is the observer that `Client::new` set, and the rest are C strings.
    unsafe {
        if !client.is_null()
            && let Some(observer) = sys::rd_kafka_opaque(client).cast::<Observer>().as_ref()
        {
            observer.log(level, &text(facility), &text(line));
        }
    }
}

unsafe extern "C" fn on_event(
    _: *mut sys::rd_kafka_t,
    event: *mut sys::rd_kafka_event_t,
    observer: *mut c_void,
) {
    let event = Event(event);
    // SAFETY: the event is ours to destroy, and the opaque is the observer that `Client::new` set.
    unsafe {
        if event.kind() == sys::RD_KAFKA_EVENT_DR {
            receipt::hand_out_receipts(&event);
        } else if let Err(fault) = event.result() {
            (*observer.cast::<Observer>()).note(&fault);
        }
    }
}

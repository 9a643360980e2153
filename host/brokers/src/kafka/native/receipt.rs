//! Brings the broker's answer for a record back to whoever wrote it.

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{check, event::Event, sys};
use crate::kafka::fault::{Code, Fault};

pub type Receipt = oneshot::Receiver<Result<(), Fault>>;

/// Travels with a record through librdkafka.
pub(super) struct Ticket {
    pub answer: oneshot::Sender<Result<(), Fault>>,
    pub _room: Option<OwnedSemaphorePermit>,
}

/// # Safety
/// `event` is a delivery report for records from [`Client::produce`](super::Client::produce).
pub(super) unsafe fn hand_out_receipts(event: &Event) {
    while let Some(message) = unsafe { sys::rd_kafka_event_message_next(event.0).as_ref() } {
        let ticket = unsafe { Box::from_raw(message._private.cast::<Ticket>()) };
        let _ = ticket.answer.send(check(message.err).and_then(|()| check_placed(message.offset)));
    }
}

/// librdkafka takes a failed batch for written, with no offset, once a later one is. But a leader takes
/// any first batch from a producer that is new to it, so the failed one may be missing.
fn check_placed(offset: i64) -> Result<(), Fault> {
    match offset {
        0.. => Ok(()),
        _ => {
            Err(Fault::new(Code::OffsetNotAvailable, "the broker confirmed a later record, but not this one"))
        }
    }
}

//! Messages in the shape of `wit/`, borrowed, so that their bytes are copied once: into the guest.
//! Wasmtime checks these shapes against each instance's exports.

use std::borrow::Cow;

use wasmtime::component::{ComponentType, Lower};
use weir_core::{Delivery, Priority};

use crate::bindings::weir::worker::types as wit;

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Header<'a> {
    name: &'a str,
    value: Option<&'a [u8]>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Message<'a> {
    id: wit::MessageId,
    topic: &'a str,
    position: Option<wit::Position>,
    #[component(name = "timestamp-ms")]
    timestamp_ms: i64,
    key: Option<&'a [u8]>,
    payload: Option<&'a [u8]>,
    headers: &'a [Header<'a>],
    attempt: u32,
    priority: wit::Priority,
}

fn all_headers(batch: &[Delivery]) -> impl Iterator<Item = &weir_core::Header> {
    batch.iter().flat_map(|delivery| &delivery.message.record.headers)
}

/// The names of all headers in the batch, in order.
pub(crate) fn header_names(batch: &[Delivery]) -> Vec<Cow<'_, str>> {
    all_headers(batch).map(|header| String::from_utf8_lossy(&header.name)).collect()
}

/// All headers in the batch, in one allocation. `names` is from [`header_names`].
pub(crate) fn headers<'a>(batch: &'a [Delivery], names: &'a [Cow<'a, str>]) -> Vec<Header<'a>> {
    let pairs = names.iter().zip(all_headers(batch));
    pairs.map(|(name, header)| Header { name, value: header.value.as_deref() }).collect()
}

/// `headers` is from [`headers`].
pub(crate) fn messages<'a>(batch: &'a [Delivery], mut headers: &'a [Header<'a>]) -> Vec<Message<'a>> {
    let lend = |delivery @ Delivery { message, attempt, .. }: &'a Delivery| {
        let (high, low) = message.id.0.as_u64_pair();
        Message {
            id: wit::MessageId { high, low },
            topic: &message.topic,
            position: message
                .position
                .map(|(partition, offset)| wit::Position { partition, offset: offset.0 }),
            timestamp_ms: message.timestamp_ms,
            key: delivery.key(),
            payload: delivery.payload(),
            headers: headers.split_off(..message.record.headers.len()).unwrap_or_default(),
            attempt: *attempt,
            priority: match message.priority {
                Priority::Critical => wit::Priority::Critical,
                Priority::Important => wit::Priority::Important,
                Priority::Normal => wit::Priority::Normal,
                Priority::Background => wit::Priority::Background,
            },
        }
    };
    batch.iter().map(lend).collect()
}

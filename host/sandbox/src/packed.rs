//! A batch as the one list of bytes that `wit/packed.wit` describes.

use std::{ops::Range, sync::Arc};

use wasmtime::component::{Component, ComponentExportIndex};
use weir_core::{Delivery, Record, warm};

/// Packing holds a second copy of the bytes, on both sides, and saves nothing on large messages.
const LARGEST_MEAN_BYTES: usize = 4096;
/// A message's numbers and lengths.
const FIXED_BYTES: usize = 58;
const NONE: u32 = u32::MAX;

pub(crate) fn export(component: &Component) -> Option<ComponentExportIndex> {
    let interface = component.get_export_index(None, "weir:worker/packed@1.0.0")?;
    component.get_export_index(Some(&interface), "handle")
}

/// `None` if the batch should go as it is.
pub(crate) fn pack(batch: &[Delivery]) -> Option<Vec<u8>> {
    // What the call has just decoded is at hand.
    let messages =
        batch.iter().filter(|delivery| delivery.decoded.is_none()).map(|delivery| &delivery.message);
    warm::messages(messages, |record| {
        warm::bytes(record.plain_key());
        warm::bytes(record.plain_payload());
    });
    let weight = weight(batch);
    if weight > batch.len() * LARGEST_MEAN_BYTES {
        return None;
    }
    let fixed = FIXED_BYTES + batch.first().map_or(0, |first| first.message.topic.len());
    let mut bytes =
        Vec::with_capacity(weight + batch.len() * fixed - batch.len() * Record::default().weight());
    append(&mut bytes, batch);
    Some(bytes)
}

pub(crate) fn weight(batch: &[Delivery]) -> usize {
    batch.iter().map(Delivery::weight).sum()
}

pub(crate) fn append(bytes: &mut Vec<u8>, batch: &[Delivery]) {
    let mut topic: Option<(&Arc<str>, Range<usize>)> = None;
    for delivery @ Delivery { message, attempt, .. } in batch {
        let ((high, low), record) = (message.id.0.as_u64_pair(), &message.record);
        let (partition, offset) = message.position.unwrap_or_default();
        bytes.extend(high.to_le_bytes());
        bytes.extend(low.to_le_bytes());
        bytes.extend(message.timestamp_ms.to_le_bytes());
        bytes.extend(attempt.to_le_bytes());
        bytes.extend([message.priority as u8, message.position.is_some().into()]);
        bytes.extend(partition.to_le_bytes());
        bytes.extend(offset.0.to_le_bytes());
        // The name lies beside its count of references, which the driver's core writes all the time.
        match &topic {
            Some((last, place)) if Arc::ptr_eq(last, &message.topic) => {
                bytes.extend_from_within(place.clone())
            }
            _ => {
                let start = bytes.len();
                put(bytes, Some(message.topic.as_bytes()));
                topic = Some((&message.topic, start..bytes.len()));
            }
        }
        put(bytes, delivery.key());
        put(bytes, delivery.payload());
        bytes.extend((record.headers.len() as u32).to_le_bytes());
        for header in &record.headers {
            put(bytes, Some(String::from_utf8_lossy(&header.name).as_bytes()));
            put(bytes, header.value.as_deref());
        }
    }
}

fn put(bytes: &mut Vec<u8>, field: Option<&[u8]>) {
    bytes.extend(field.map_or(NONE, |field| field.len() as u32).to_le_bytes());
    bytes.extend_from_slice(field.unwrap_or_default());
}

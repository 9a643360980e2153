//! Brings a batch into the CPU's cache before it is worked on.
//!
//! A message is spread over several allocations, which have left this core's cache since its last stage. The work
//! on one message waits for each of them in turn. In a loop that only reads, the CPU waits for dozens at once.

use std::{hint::black_box, sync::Arc};

use crate::{Message, Record};

/// So many are warmed at a time. Far more would push each other out again.
pub const AT_ONCE: usize = 128;
const LINE_BYTES: usize = 64;
/// Beyond these, the CPU sees by itself that bytes are read in a row.
const FIRST_BYTES: usize = 8 * LINE_BYTES;

#[inline]
pub fn bytes(bytes: Option<&[u8]>) {
    let bytes = bytes.unwrap_or_default();
    let first = &bytes[..bytes.len().min(FIRST_BYTES)];
    black_box(first.iter().step_by(LINE_BYTES).fold(first.last().copied().unwrap_or(0), |all, it| all ^ it));
}

/// Where its key and its payload begin.
#[inline]
pub fn starts(record: &Record) {
    let first = |bytes: Option<&[u8]>| bytes.and_then(<[u8]>::first).copied().unwrap_or(0);
    black_box(
        first(record.key.as_deref()) ^ first(record.payload.as_deref()) ^ first(record.plain_payload()),
    );
}

/// Its own fields, and nothing that they point to.
#[inline]
pub fn message(message: &Arc<Message>) {
    let Message { id, timestamp_ms, priority, position, record, .. } = &**message;
    let Record { offset, key, payload, headers, decoded, .. } = record;
    let numbers = id.0.as_u64_pair().0 as i64 ^ timestamp_ms ^ offset.0 ^ *priority as i64;
    let flags = key.is_some() ^ payload.is_some() ^ decoded.is_some() ^ position.is_some();
    black_box(numbers as usize ^ usize::from(flags) ^ headers.len() ^ Arc::strong_count(message));
}

/// Their own fields, and then what `part` warms of each record.
#[inline]
pub fn messages<'a>(all: impl Iterator<Item = &'a Arc<Message>> + Clone, part: impl Fn(&Record)) {
    all.clone().for_each(message);
    all.for_each(|message| part(&message.record));
}

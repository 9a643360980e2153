//! Packs dropped ranges into about two bytes each.
//!
//! A pack is a series of partitions: the topic's length and name, the partition, the number of
//! ranges, then each range's distance from the one before and its length. Numbers are LEB128.

use std::sync::Arc;

use uuid::Uuid;

use super::DroppedRange;
use crate::{
    StoreError,
    database::sql::{Row, damaged},
};

const RANGES_PER_PACK: usize = 4096;
pub(super) const PACKS_PER_PAGE: u64 = 16;
/// Far past any real count. It keeps absurd offsets from overflowing an entry's total.
const MAX_MESSAGES_PER_PACK: u64 = 1 << 40;

pub(super) type Page = (Vec<DroppedRange>, Option<u64>);

pub(super) struct Pack {
    pub key: Uuid,
    pub messages: u64,
    pub ranges: Arc<[u8]>,
}

/// Sorts the ranges, joins those that touch and leaves out empty ones.
pub(super) fn pack(ranges: &[DroppedRange]) -> Vec<Pack> {
    let mut spans: Vec<Span> = (ranges.iter().filter(|range| range.from < range.to))
        .map(|range| Span { place: (&range.topic, range.partition), from: range.from, to: range.to })
        .collect();
    spans.sort_unstable();
    spans.dedup_by(|next, kept| {
        let touches = next.place == kept.place && next.from <= kept.to;
        if touches {
            kept.to = kept.to.max(next.to);
        }
        touches
    });
    spans.chunks(RANGES_PER_PACK).map(encode).collect()
}

/// From at most [`PACKS_PER_PAGE`] rows of a cursor and a pack.
pub(super) fn page(rows: Vec<Row>) -> Result<Page, StoreError> {
    let is_full = rows.len() as u64 == PACKS_PER_PAGE;
    let (mut ranges, mut cursor) = (Vec::new(), None);
    for mut row in rows {
        cursor = Some(row.column()?);
        decode(&row.column::<Arc<[u8]>>()?, &mut ranges).ok_or_else(damaged)?;
    }
    Ok((ranges, cursor.filter(|_| is_full)))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Span<'a> {
    place: (&'a str, i32),
    from: i64,
    to: i64,
}

fn encode(spans: &[Span]) -> Pack {
    let (mut bytes, mut messages) = (Vec::new(), 0_u64);
    for spans in spans.chunk_by(|a, b| a.place == b.place) {
        let (topic, partition) = spans[0].place;
        put_number(&mut bytes, topic.len() as u64);
        bytes.extend(topic.as_bytes());
        put_number(&mut bytes, partition.cast_unsigned().into());
        put_number(&mut bytes, spans.len() as u64);
        let mut end = 0;
        for span in spans {
            let length = span.to.abs_diff(span.from);
            put_number(&mut bytes, span.from.wrapping_sub(end).cast_unsigned());
            put_number(&mut bytes, length);
            messages = messages.saturating_add(length);
            end = span.to;
        }
    }
    Pack { key: Uuid::new_v4(), messages: messages.min(MAX_MESSAGES_PER_PACK), ranges: bytes.into() }
}

fn decode(mut bytes: &[u8], ranges: &mut Vec<DroppedRange>) -> Option<()> {
    while !bytes.is_empty() {
        let topic_bytes = usize::try_from(take_number(&mut bytes)?).ok()?;
        let topic = str::from_utf8(bytes.split_off(..topic_bytes)?).ok()?;
        let partition = u32::try_from(take_number(&mut bytes)?).ok()?.cast_signed();
        let mut to = 0_i64;
        for _ in 0..take_number(&mut bytes)? {
            let from = to.wrapping_add_unsigned(take_number(&mut bytes)?);
            to = from.wrapping_add_unsigned(take_number(&mut bytes)?);
            ranges.push(DroppedRange { topic: topic.to_owned(), partition, from, to });
        }
    }
    Some(())
}

fn put_number(bytes: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(bytes, number).expect("a vector takes any write");
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

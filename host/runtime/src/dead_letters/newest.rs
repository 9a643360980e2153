//! A bounded look at the end of a dead-letter topic, for the admin API.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use weir_brokers::{BrokerError, Glance};
use weir_core::Offset;

use super::{
    filter::Filter,
    letters::{DeadLetters, Letter},
    reasons::{Reason, Reasons},
};

const OFFSETS_READ: u64 = 10_000;
/// For topics whose letters are large.
const READING_TIME: Duration = Duration::from_secs(10);
const LETTERS_LISTED: usize = 100;
const REASONS_LISTED: usize = 20;
const KEY_BYTES_LISTED: usize = 256;
const PAYLOAD_BYTES_SHOWN: usize = 256 << 10;

#[derive(Serialize, ToSchema)]
pub struct Newest {
    topic: String,
    /// When the reading began.
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// How many records were read, and whether that is all of the topic. The counts cover only those.
    read: u64,
    complete: bool,
    /// The letters that meet the search, and those of them that have not been replayed.
    count: u64,
    waiting: u64,
    /// The commonest first.
    reasons: Vec<Reason>,
    /// The newest first, as `weir dlq list --json` has them, each with its `place` in this topic.
    #[schema(value_type = Vec<Object>)]
    letters: Vec<Value>,
}

pub async fn list(
    letters: &DeadLetters,
    filter: &Filter,
    with_contents: bool,
) -> Result<Newest, BrokerError> {
    let (at, deadline) = (Timestamp::now(), Instant::now() + READING_TIME);
    let replayed = letters.broker.replayed(&letters.topic).await?;
    let Glance { mut browser, is_whole: mut complete } =
        letters.broker.glance(&letters.topic, OFFSETS_READ).await?;
    let (mut read, mut reasons, mut newest) = (0, Reasons::default(), BTreeMap::new());
    while let Some(mut letter) = Letter::next(&mut *browser).await? {
        if Instant::now() > deadline {
            complete = false;
            break;
        }
        read += 1;
        // Before the search, or it would tell what a reason holds.
        if !with_contents {
            letter.hide_contents();
        }
        if !filter.takes(letters, &mut letter).await? {
            continue;
        }
        let (partition, offset) = (letter.partition, letter.record.offset);
        reasons.add(&letter, replayed.contains(partition, offset));
        (letter.record.payload, letter.record.headers) = (None, Vec::new());
        letters.decode(&mut letter).await;
        letter.keep_only_plain();
        letter.record.key = letter.record.key.take().map(|key| clip(&key, KEY_BYTES_LISTED));
        letter.record.payload = None;
        newest.insert((letter.record.timestamp_ms, partition, offset), letter);
        if newest.len() > LETTERS_LISTED {
            newest.pop_first();
        }
    }
    let line = |letter: Letter| {
        let (partition, offset) = (letter.partition, letter.record.offset);
        let mut line = super::json::summary(&letter, replayed.contains(partition, offset));
        line["place"] = json!({ "partition": partition, "offset": offset.0 });
        line
    };
    let reasons = reasons.commonest_first();
    Ok(Newest {
        topic: letters.topic.clone(),
        at,
        read,
        complete,
        count: reasons.iter().map(|reason| reason.count).sum(),
        waiting: reasons.iter().map(|reason| reason.waiting).sum(),
        reasons: reasons.into_iter().take(REASONS_LISTED).collect(),
        letters: newest.into_values().rev().map(line).collect(),
    })
}

/// As `weir dlq show --json` has it, but with only the start of a long payload.
pub async fn one(
    letters: &DeadLetters,
    partition: i32,
    offset: Offset,
) -> Result<Option<Value>, BrokerError> {
    let found = letters.broker.find(&letters.topic, (partition, offset), OFFSETS_READ).await?;
    let Some(mut letter) = found.map(|record| Letter::new(partition, record)) else { return Ok(None) };
    let replayed = letters.broker.replayed(&letters.topic).await?.contains(partition, offset);
    letters.decode(&mut letter).await;
    letter.keep_only_plain();
    let payload = letter.record.payload.take();
    let bytes = payload.as_ref().map_or(0, |payload| payload.len());
    letter.record.payload = payload.map(|payload| clip(&payload, PAYLOAD_BYTES_SHOWN));
    let mut whole = super::json::whole(&letter, replayed);
    whole["payload_bytes"] = bytes.into();
    whole["payload_clipped"] = (bytes > PAYLOAD_BYTES_SHOWN).into();
    Ok(Some(whole))
}

/// Text is cut between characters, so that it stays text.
fn clip(bytes: &[u8], most: usize) -> Box<[u8]> {
    let end = str::from_utf8(bytes).map_or(most.min(bytes.len()), |text| text.floor_char_boundary(most));
    bytes[..end].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipped_text_stays_text() {
        assert_eq!(*clip("aé".as_bytes(), 2), *b"a");
        assert_eq!(*clip(b"\xff\xfe\xfd", 2), *b"\xff\xfe");
        assert_eq!(*clip(b"ab", 9), *b"ab");
    }
}

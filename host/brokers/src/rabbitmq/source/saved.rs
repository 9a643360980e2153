//! Saved messages, and the order of those that a quorum queue has taken back.
//!
//! A quorum queue counts each time that it takes a message back, and drops the message at a limit that
//! AMQP does not tell. So a message that comes with a count is copied to `<group>.saved.<queue>`,
//! acknowledged, and run from there. The copy's header `weir-saved` has its place in the order.

use std::{cmp::Reverse, collections::HashSet, fmt, str::FromStr};

use sha1::{Digest, Sha1};
use weir_core::{Header, Publish, Record};

use crate::rabbitmq::{
    amqp::{Delivery, Fault, Field, Table},
    message::{SAVED, decode, outer_header, return_count},
};

pub fn queue_name(group: &str, queue: &str) -> String {
    name_under(&format!("{group}.saved"), queue)
}

pub fn name_under(prefix: &str, queue: &str) -> String {
    const MAX_BYTES: usize = 255;
    let name = format!("{prefix}.{queue}");
    if name.len() <= MAX_BYTES {
        return name;
    }
    format!("{prefix}.{}", digest(queue))
}

pub fn digest(name: &str) -> String {
    Sha1::digest(name).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// With a single active consumer, the broker stops counting a consumer whose node has crashed at
/// the moment when it takes back that node's messages. That tells a new owner when it may begin.
pub fn arguments(own_queue: Table) -> Table {
    own_queue.with("x-single-active-consumer", Field::TRUE)
}

/// The text of `weir-saved`: three numbers with spaces between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stamp {
    pub place: u64,
    /// Random, so that two copies with one stamp are of one message.
    pub writer: u64,
    /// The message's own. Negative where it has none.
    pub timestamp_ms: i64,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.place, self.writer, self.timestamp_ms)
    }
}

impl Stamp {
    /// Of an empty message that a new owner sends to itself. No saved message has place 0.
    pub fn claim(writer: u64) -> Self {
        Self { place: 0, writer, timestamp_ms: -1 }
    }

    pub fn is_claim(self) -> bool {
        self.place == 0
    }

    pub fn header(self) -> Header {
        Header::text(SAVED, &self.to_string())
    }

    fn read(text: &[u8]) -> Option<Self> {
        fn next<'a, T: FromStr>(words: &mut impl Iterator<Item = &'a str>) -> Option<T> {
            words.next()?.parse().ok()
        }
        let words = &mut str::from_utf8(text).ok()?.split(' ');
        Some(Self { place: next(words)?, writer: next(words)?, timestamp_ms: next(words)? })
    }
}

pub struct Arrival {
    pub delivery: Delivery,
    pub history: History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// How often a quorum queue has taken it back.
    pub returns: u64,
    pub stamp: Option<Stamp>,
}

impl Arrival {
    pub async fn all(deliveries: Vec<Delivery>, are_saved: bool) -> Result<Vec<Self>, Fault> {
        let mut arrivals = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            arrivals.push(Self::new(delivery, are_saved).await?);
        }
        Ok(arrivals)
    }

    pub fn is_returned(&self) -> bool {
        self.history.returns > 0
    }

    async fn new(delivery: Delivery, is_saved: bool) -> Result<Self, Fault> {
        let mut history = History::default();
        if is_saved || delivery.is_redelivered {
            let head = delivery.message.head().await?;
            history.returns = return_count(&head).filter(|_| delivery.is_redelivered).unwrap_or(0);
            history.stamp =
                outer_header(&head, SAVED).filter(|_| is_saved).and_then(|it| Stamp::read(&it.shown()?));
        }
        Ok(Self { delivery, history })
    }

    pub async fn into_record(self, key_header: Option<&str>) -> Result<Record, Fault> {
        let record = decode(self.delivery.message.into_content().await?, key_header).record;
        Ok(Record {
            decoded: None,
            timestamp_ms: self.history.stamp.map_or(record.timestamp_ms, |it| it.timestamp_ms),
            ..record
        })
    }

    /// One that was saved before keeps its stamp.
    pub async fn copy(
        &self,
        topic: &str,
        key_header: Option<&str>,
        place: u64,
        writer: u64,
    ) -> Result<(Stamp, Publish), Fault> {
        let Record { timestamp_ms, key, payload, mut headers, .. } =
            decode(self.delivery.message.content().await?.into_owned(), key_header).record;
        let stamp = self.history.stamp.unwrap_or(Stamp { place, writer, timestamp_ms });
        headers.push(stamp.header());
        Ok((stamp, Publish { topic: topic.to_owned(), key, payload, headers }))
    }
}

/// A quorum queue puts what it takes back behind what it took back before. An earlier message has
/// been taken back at least as often as a later one, and more often if it has got behind it.
pub fn sort_returned<T>(messages: &mut [T], history: impl Fn(&T) -> History) {
    messages.sort_by_key(|message| Reverse(history(message).returns));
}

/// Takes out the second copies that a crash while saving has left, and returns them.
pub fn sort_saved<T>(messages: &mut Vec<T>, history: impl Fn(&T) -> History) -> Vec<T> {
    messages.sort_by_key(|message| history(message).stamp.map_or(u64::MAX, |stamp| stamp.place));
    let mut seen = HashSet::new();
    messages
        .extract_if(.., |message| history(message).stamp.is_some_and(|stamp| !seen.insert(stamp)))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_frozen_stamps_are_read_and_written_alike() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/rabbitmq-saved-header.txt");
        let frozen = std::fs::read_to_string(path).unwrap();
        let stamp = Stamp { place: 1_798_000_000_000_007, writer: u64::MAX, timestamp_ms: -1 };
        let stamps = [stamp, Stamp::claim(7)];
        assert_eq!(Vec::from_iter(frozen.lines().map(|line| Stamp::read(line.as_bytes()))), stamps.map(Some));
        assert_eq!(Vec::from_iter(frozen.lines()), stamps.map(|stamp| stamp.to_string()));
    }

    #[test]
    fn saved_messages_get_their_order_back_and_only_true_copies_go() {
        let saved =
            |(place, writer)| History { returns: 0, stamp: Some(Stamp { place, writer, timestamp_ms: 0 }) };
        let mut messages = vec![History::default(), History::default()];
        messages.extend([(3, 1), (1, 1), (2, 1), (1, 1), (3, 2)].map(saved));
        assert_eq!(sort_saved(&mut messages, |it| *it), [saved((1, 1))]);
        assert_eq!(messages[..4], [(1, 1), (2, 1), (3, 1), (3, 2)].map(saved));
        assert_eq!(messages.len(), 6);
    }

    proptest! {
        #[test]
        fn returned_messages_get_their_order_back_whatever_each_consumer_took(
            consumers in prop::collection::vec((1..30_usize, any::<u32>()), 0..20),
        ) {
            let (mut returned, mut fresh) = (VecDeque::new(), (0..).map(|number| (number, 0)));
            for (prefetch, acknowledged) in consumers {
                let taken = Vec::from_iter((0..prefetch).filter_map(|_| returned.pop_front().or_else(|| fresh.next())));
                let kept = (0..).zip(taken).filter(|(index, _)| acknowledged >> index & 1 == 0);
                returned.extend(kept.map(|(_, (number, returns))| (number, returns + 1)));
            }
            let returned = returned.make_contiguous();
            sort_returned(returned, |(_, returns)| History { returns: *returns, stamp: None });
            prop_assert!(returned.is_sorted_by_key(|(number, _)| *number));
        }
    }
}

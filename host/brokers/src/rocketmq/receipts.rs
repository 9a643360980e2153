//! Remembers records that a master has stored without its replica or its disk confirming them.
//!
//! Their sender is told that the write failed, so nothing that depends on them is committed, and it sends
//! them again. Until the broker confirms, nothing more is written to it. After that, a record that comes
//! again is answered from its receipt.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use sha1::{Digest, Sha1};
use weir_core::{Publish, side};

use super::{cluster::Contact, route::Queue, write::Mark};

/// Longer than a sender waits between attempts.
const GOOD_FOR: Duration = Duration::from_mins(15);
/// Beyond this, a record is written a second time.
const MAX_RECEIPTS: usize = 100_000;
/// These differ between two attempts at one record.
const PASSING_HEADERS: [&str; 5] =
    ["traceparent", "tracestate", "weir-span", "weir-reason", "weir-reason-class"];

type Hash = [u8; 20];

#[derive(Clone, Copy)]
pub struct Fingerprint {
    whole: Hash,
    /// Shared by the records that it must stay in order with.
    lane: Hash,
}

#[derive(Clone)]
pub struct Unconfirmed {
    pub queue: Queue,
    pub first: Mark,
    pub contact: Option<Contact>,
    pub records: Vec<Fingerprint>,
    pub why: String,
}

#[derive(Default)]
pub struct Receipts {
    /// By broker. No more than were on their way when the first came back.
    unconfirmed: HashMap<Arc<str>, Vec<Unconfirmed>>,
    /// By lane.
    confirmed: HashMap<Hash, Vec<(Hash, Instant)>>,
}

impl Fingerprint {
    pub fn of(record: &Publish) -> Self {
        fn add(hash: &mut Sha1, part: Option<&[u8]>) {
            hash.update(part.map_or(u64::MAX, |part| part.len() as u64).to_be_bytes());
            hash.update(part.unwrap_or_default());
        }
        let mut hash = Sha1::new();
        add(&mut hash, Some(record.topic.as_bytes()));
        add(&mut hash, record.key.as_deref());
        let of_key = hash.clone().finalize().into();
        add(&mut hash, record.payload.as_deref());
        let lasts = |name: &[u8]| PASSING_HEADERS.iter().all(|passing| name != passing.as_bytes());
        for header in record.headers.iter().filter(|header| lasts(&header.name)) {
            add(&mut hash, Some(&header.name));
            add(&mut hash, header.value.as_deref());
        }
        let whole = hash.finalize().into();
        // A side copy names its message, so no other can be mistaken for it.
        let stands_alone = record.key.is_none() || record.headers.iter().any(side::is_ours);
        Self { whole, lane: if stands_alone { whole } else { of_key } }
    }
}

impl Receipts {
    pub fn add(&mut self, batch: Unconfirmed) {
        self.unconfirmed.entry(batch.queue.broker.clone()).or_default().push(batch);
    }

    pub fn unconfirmed(&self, broker: &str) -> &[Unconfirmed] {
        self.unconfirmed.get(broker).map_or(&[], Vec::as_slice)
    }

    /// Settles the broker's oldest batches. Those that it no longer has will be written again.
    pub fn confirm(&mut self, broker: &str, are_there: &[bool], now: Instant) {
        let Some(batches) = self.unconfirmed.get_mut(broker) else { return };
        let there = batches.drain(..are_there.len()).zip(are_there).filter(|(_, is_there)| **is_there);
        self.confirmed.retain(|_, lane| {
            lane.retain(|(_, until)| now < *until);
            !lane.is_empty()
        });
        let room = MAX_RECEIPTS.saturating_sub(self.confirmed.values().map(Vec::len).sum());
        for record in there.flat_map(|(batch, _)| batch.records).take(room) {
            self.confirmed.entry(record.lane).or_default().push((record.whole, now + GOOD_FOR));
        }
    }

    /// Whether any record could be redeemed.
    pub fn has_any(&mut self, now: Instant) -> bool {
        if !self.confirmed.values().flatten().any(|(_, until)| now < *until) {
            self.confirmed = HashMap::new();
        }
        !self.confirmed.is_empty()
    }

    /// Whether the record is in the log already. If not it is about to be written, and from then on no
    /// older write of its key may stand for a later one.
    pub fn redeem(&mut self, record: Fingerprint) -> bool {
        let Some(mut lane) = self.confirmed.remove(&record.lane) else { return false };
        let Some(place) = lane.iter().position(|(whole, _)| *whole == record.whole) else { return false };
        lane.remove(place);
        if !lane.is_empty() {
            self.confirmed.insert(record.lane, lane);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use weir_core::{Header, Offset};

    use super::*;

    fn record(payload: &str, trace: &str) -> Fingerprint {
        Fingerprint::of(&Publish {
            topic: "t".into(),
            key: Some(b"key"[..].into()),
            payload: Some(payload.as_bytes().into()),
            headers: vec![Header::text("traceparent", trace)],
        })
    }

    fn holding(batches: &[&str]) -> Receipts {
        let mut receipts = Receipts::default();
        for payload in batches {
            receipts.add(Unconfirmed {
                queue: Queue::new("t", "broker-a", 0),
                first: Mark { offset: Offset(0), born_ms: 0 },
                contact: None,
                records: vec![record(payload, "first")],
                why: String::new(),
            });
        }
        receipts
    }

    #[test]
    fn a_receipt_serves_once_and_only_for_what_was_confirmed_and_is_still_there() {
        let now = Instant::now();
        for (payload, is_redeemed) in [("there", true), ("lost", false), ("later", false)] {
            let mut receipts = holding(&["there", "lost", "later"]);
            assert!(!receipts.has_any(now));
            receipts.confirm("broker-a", &[true, false], now);
            assert_eq!(receipts.unconfirmed("broker-a").len(), 1);
            assert_eq!(receipts.redeem(record(payload, "second")), is_redeemed);
            assert!(!receipts.redeem(record(payload, "third")));
        }
    }

    #[test]
    fn a_receipt_ends_with_time_and_with_a_newer_write_of_its_key() {
        let (mut receipts, now) = (holding(&["on", "on"]), Instant::now());
        receipts.confirm("broker-a", &[true], now);
        assert!(receipts.has_any(now) && !receipts.has_any(now + GOOD_FOR));
        receipts.confirm("broker-a", &[true], now);
        assert!(!receipts.redeem(record("off", "")) && !receipts.redeem(record("on", "")));
    }
}

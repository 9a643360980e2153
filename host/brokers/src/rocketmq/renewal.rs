//! A broker deletes every message after one retention, whatever its topic. To last, a message is written
//! again at the end of its queue. This is the form of such a copy, and when one is due.
//!
//! The copy has the property `weir-renews`: `<topic>/<queue> <offset that it replaces> <when first stored>`.
//! A queue is renewed in order, so the newest copy says that all below a *floor* is replaced or no longer
//! wanted. It is found through the broker's key index: each copy has `weir-renews-<queue>` last in `KEYS`.

use std::time::Duration;

use weir_core::Offset;

use super::{
    cluster::Cluster,
    frame::Fault,
    message::{
        KEYS, RENEWS, Renewal, SHARDING_KEY, Stored, index_key, is_reserved, own_keys, place, property,
    },
    route::Queue,
    write::Outgoing,
};

/// A broker with a retention of zero deletes at its next cleaning, so it gets copies as often as is bearable.
const SHORTEST_RETENTION: Duration = Duration::from_secs(24);

/// Leaves two thirds of the retention for a time when no host runs.
#[derive(Clone, Copy)]
pub struct Schedule {
    retention: Duration,
}

pub fn first_stored_ms(stored: &Stored) -> i64 {
    Renewal::of(stored).map_or(stored.stored_ms, |renewal| renewal.first_stored_ms)
}

/// Has the body as it is, so it is no harder to store than the first.
pub fn copy(stored: &Stored) -> Outgoing<'_> {
    let text = String::from_utf8_lossy;
    let is_kept =
        |name: &[u8]| name == SHARDING_KEY.as_bytes() || !is_reserved(name) && name != KEYS.as_bytes();
    let kept = stored.properties().filter(|(name, _)| is_kept(name));
    let mut properties: String = kept.map(|(name, value)| property(&text(name), &text(value))).collect();
    let own_keys = own_keys(stored).map(|keys| format!("{} ", text(keys))).unwrap_or_default();
    properties += &property(KEYS, &(own_keys + &index_key(stored.queue_id)));
    properties +=
        &property(RENEWS, &format!("{} {} {}", place(stored), stored.offset, first_stored_ms(stored)));
    Outgoing { body: &stored.body, compression: stored.compression, properties }
}

/// The floor that these messages of a queue show.
pub fn floor_in<'a>(stored: impl IntoIterator<Item = &'a Stored>) -> Offset {
    let replaced = |stored: &Stored| Some(Renewal::of(stored)?.replaces).filter(|it| *it < stored.offset);
    stored.into_iter().filter_map(replaced).max().map_or(Offset(0), Offset::next)
}

/// Too low if the broker keeps no index.
pub async fn floor(cluster: &Cluster, queue: &Queue) -> Result<Offset, Fault> {
    let found = queue.search(cluster, &index_key(queue.id)).await?;
    let mut ours: Vec<_> =
        found.iter().filter(|it| it.queue_id == queue.id && it.topic == queue.topic.as_bytes()).collect();
    ours.sort_by_key(|stored| (stored.stored_ms, stored.offset));
    let Some(newest) = ours.pop() else { return Ok(Offset(0)) };
    // The index outlives a topic that is deleted.
    let is_there =
        queue.peek(cluster, newest.offset).await?.is_some_and(|it| it.stored_ms == newest.stored_ms);
    Ok(floor_in(is_there.then_some(newest)))
}

impl Schedule {
    pub fn new(retention: Duration) -> Self {
        Self { retention: retention.max(SHORTEST_RETENTION) }
    }

    pub fn between_looks(self) -> Duration {
        self.retention / 12
    }

    /// Whether a queue whose oldest wanted message is this old must be renewed.
    pub fn is_due(self, age: Duration) -> bool {
        age >= self.retention / 4
    }

    /// Younger dead letters stay for the next time.
    pub fn youngest_renewed(self) -> Duration {
        self.retention / 8
    }

    /// Whether the risk of waiting for a replica has become the greater one.
    pub fn is_urgent(self, age: Duration) -> bool {
        age >= self.retention / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rocketmq::message::tests::{parsed, stored};

    /// As the broker would hand the copy back.
    fn renewed(old: &Stored, offset: i64) -> Stored {
        let copy = copy(old);
        let mut new = parsed(stored(copy.compression, copy.body, &copy.properties));
        (new.offset, new.stored_ms) = (Offset(offset), old.stored_ms + 1000);
        new
    }

    #[test]
    fn a_copy_of_a_copy_reads_as_the_first_message() {
        for keys in ["", "KEYS\u{1}one two\u{2}", "KEYS\u{1}weir-renews-0\u{2}", "__SHARDINGKEY\u{1}k\u{2}"] {
            let mut first = parsed(stored(0, b"body", &format!("a\u{1}b\u{2}DELAY\u{1}3\u{2}{keys}")));
            first.stored_ms = 77;
            let second = renewed(&first, 5);
            let third = renewed(&second, 9);
            assert_eq!(third.record(None), weir_core::Record { offset: Offset(9), ..first.record(None) });
            assert_eq!(third.property("DELAY"), None);
            assert_eq!(floor_in([&first, &second, &third]), Offset(6));
        }
    }

    #[test]
    fn a_copy_in_another_queue_replaces_nothing() {
        let mut carried = renewed(&parsed(stored(0, b"body", "")), 5);
        carried.topic = "other".into();
        assert_eq!(floor_in([&carried]), Offset(0));
    }

    #[test]
    fn the_frozen_form_is_written_and_read() {
        let frozen =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/rocketmq-renewal.json");
        let frozen: Vec<(String, String)> = serde_json::from_slice(&std::fs::read(frozen).unwrap()).unwrap();
        let properties: String = frozen.iter().map(|(name, value)| property(name, value)).collect();
        let mut first = parsed(stored(0, b"body", "KEYS\u{1}order-7\u{2}"));
        (first.offset, first.stored_ms) = (Offset(41), 1_798_690_633_382);
        assert_eq!(copy(&first).properties, properties);
        let read = parsed(stored(0, b"body", &properties));
        assert_eq!(
            Renewal::of(&read),
            Some(Renewal { replaces: first.offset, first_stored_ms: first.stored_ms })
        );
        assert_eq!(read.record(None).headers, first.record(None).headers);
    }
}

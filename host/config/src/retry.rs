//! A pipeline's `retry` table.

use std::time::Duration;

use weir_engine::{Exhausted, RetrySettings};

use crate::{
    reader::{Reader, list_of, table},
    units::{DAY, MILLISECOND, duration_name},
    values::{choice, count, duration},
};

pub fn retry() -> Reader<RetrySettings> {
    table! {
        /// How many times a message is tried, including the first.
        attempts: count(1..=1_000_000).or(5),
        /// The delay before the first retry. Later delays grow exponentially, with jitter.
        backoff: duration(MILLISECOND..=DAY).or("200ms"),
        /// The longest delay. It cannot be below `backoff`. If you set only one of the two, the other moves
        /// to fit.
        max_backoff: duration(MILLISECOND..=DAY).or("30s"),
        /// Before its last attempt counts, a failing message waits for another message to succeed, which
        /// shows that [this is no outage](guarantees.md#poison-or-outage). A lone one waits this long.
        patience: duration(Duration::ZERO..=30 * DAY).or("5m"),
        /// What follows the last attempt. With `hold`, the message stays unfinished and its key waits.
        exhausted: choice(&[("dead-letter", Exhausted::DeadLetter), ("hold", Exhausted::Hold)])
            .or("dead-letter"),
        /// Up to 16 longer delays, shortest first, such as `["1m", "10m"]`. Each has a topic of its own.
        /// Needs `allow.reorder`.
        topics: delays(),
        => |node| {
            let (backoff, max_backoff) = match node.get("max_backoff") {
                most if !most.is_set() => (backoff, max_backoff.max(backoff)),
                most if max_backoff < backoff && node.get("backoff").is_set() => {
                    let backoff = duration_name(backoff);
                    return Err(most.error(format!("is below backoff ({backoff}); raise it, or lower that")));
                }
                _ => (backoff.min(max_backoff), max_backoff),
            };
            Ok(RetrySettings { attempts, backoff, max_backoff, patience, exhausted, topics })
        }
    }
}

fn delays() -> Reader<Vec<Duration>> {
    const MAX_TOPICS: usize = 16;
    list_of(duration(MILLISECOND..=30 * DAY)).then(|delays, node| {
        let mut previous = Duration::ZERO;
        for (&delay, item) in delays.iter().zip(node.items()) {
            if delay.subsec_nanos() % 1_000_000 != 0 {
                return Err(item.error("is finer than a topic's name can say; use whole milliseconds"));
            }
            if delay <= previous {
                return Err(
                    item.error("is no longer than the delay before it; list each once, shortest first")
                );
            }
            previous = delay;
        }
        if delays.len() > MAX_TOPICS {
            return Err(node.error(format!("has {} delays; use at most {MAX_TOPICS}", delays.len())));
        }
        Ok(delays)
    })
}

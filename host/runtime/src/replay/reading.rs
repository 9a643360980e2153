//! Reads one topic's records of a time range.
//!
//! The broker seeks the start. It cannot seek the end: producers' clocks differ, and one record from
//! the future would cut the range short. So a partition is left after a long run of later records.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;
use jiff::Timestamp;
use weir_brokers::{Browser, Stretch};
use weir_core::Record;

use super::copier::Copier;

const LATER_RECORDS_THAT_END_IT: u32 = 10_000;

pub fn in_milliseconds(since: Timestamp, until: Timestamp) -> Range<i64> {
    since.as_millisecond().max(0)..until.as_millisecond().max(0)
}

/// The records of one topic whose timestamps are in the period.
pub struct Reading {
    browser: Box<dyn Browser>,
    period: Range<i64>,
    later_in_a_row: HashMap<i32, u32>,
}

impl Reading {
    pub async fn start(
        copier: &Copier<'_>,
        topic: &str,
        stretches: &[Stretch],
        period: Range<i64>,
    ) -> Result<Self> {
        let browser = copier.broker.browse_stretches(topic, stretches).await?;
        Ok(Self { browser, period, later_in_a_row: HashMap::new() })
    }

    pub async fn next(&mut self, copier: &Copier<'_>) -> Result<Option<(i32, Record)>> {
        while let Some((partition, record)) = copier.next(&mut *self.browser).await? {
            let later = self.later_in_a_row.entry(partition).or_default();
            *later = if record.timestamp_ms >= self.period.end { *later + 1 } else { 0 };
            if *later >= LATER_RECORDS_THAT_END_IT {
                self.browser.leave(partition);
            } else if self.period.contains(&record.timestamp_ms) {
                return Ok(Some((partition, record)));
            }
        }
        Ok(None)
    }
}

//! Adds what the hosts know: which finished messages were dropped, and why the unfinished ones fail.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use weir_api::OffsetRange;

use super::{
    Messages,
    answer::{Ending, Standing},
};
use crate::hosts::Hosts;

/// An entry is as old as its first drop, and a producer's clock may be ahead.
const MARGIN: Duration = Duration::from_hours(24);
/// The journal forgets what is older.
const KEPT: Duration = Duration::from_hours(89 * 24);

pub(super) async fn consult(hosts: Hosts<'_>, pipeline: &str, messages: &mut Messages) -> Result<()> {
    let Some(&(oldest_ms, ..)) = messages.keys().next() else { return Ok(()) };
    let status = hosts.status().await?;
    ensure!(status.store_problem.is_none(), "the store is out of reach");
    for stuck in status.live_members(pipeline).flat_map(|(_, it)| it.stuck.iter().chain(&it.failing)) {
        let place = (stuck.topic.clone(), stuck.partition.unwrap_or_default(), stuck.offset);
        for trace in messages.values_mut().filter(|trace| trace.place == place) {
            trace.failure = Some(stuck.reason.clone());
        }
    }

    let since = Timestamp::from_millisecond(oldest_ms).ok().map(|oldest| oldest.min(Timestamp::now()));
    let entries = hosts.entries(pipeline, since.and_then(|since| since.checked_sub(MARGIN).ok())).await?;
    let is_cut_short = entries.len() == Hosts::MOST_ENTRIES;
    let known_since =
        entries.first().filter(|_| is_cut_short).map_or(crate::pipeline::keep::ago(KEPT), |it| it.at);
    let mut finished = BTreeMap::new();
    for ((produced_ms, ..), trace) in messages.iter_mut().filter(|(_, it)| it.standing == Standing::Finished)
    {
        let seen_ms = trace.copy.as_ref().map_or(*produced_ms, |copy| copy.at_ms);
        trace.ending = (seen_ms >= known_since.as_millisecond()).then_some(Ending::Done);
        finished.insert(trace.place.clone(), trace);
    }
    for entry in entries.iter().filter(|entry| entry.dropped > 0) {
        let mut after = None;
        while !finished.is_empty() {
            let page = hosts.ranges(entry.id, after).await?;
            for OffsetRange { topic, partition, from, to } in
                page.ranges.into_iter().filter(|it| it.from < it.to)
            {
                for (_, trace) in finished.range_mut((topic.clone(), partition, from)..(topic, partition, to))
                {
                    let reason = entry.reason.iter().map(|reason| format!(": {reason}"));
                    let why = format!("{}{}", entry.detail, String::from_iter(reason));
                    trace.ending = Some(Ending::Dropped { entry: entry.id, at: entry.at, why });
                }
            }
            after = page.next;
            if after.is_none() {
                break;
            }
        }
    }
    Ok(())
}

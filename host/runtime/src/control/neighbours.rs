//! Notices that a host whose store is its own shares its group, so that its commands reach only a part of it.

use std::{collections::HashMap, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{managed::ManagedPipeline, pipelines::Pipelines};
use crate::{pipeline::source_topics, services::Services};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const BROKER_INTERVAL: Duration = Duration::from_secs(30);
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);
/// For a rebalance to end.
const SETTLING: Duration = Duration::from_secs(5);

/// The warning, if there is reason for one now.
pub async fn find(services: &Services, pipeline: &ManagedPipeline) -> Option<String> {
    if services.fleet.is_shared() {
        return None;
    }
    let report = pipeline.report();
    let sign = match report.figures.queues.and_then(|queues| queues.sharers) {
        Some(consumers) => (consumers > 1).then(|| format!("{consumers} consumers share the queue"))?,
        None => {
            // A topic may have grown or been made again since the start.
            let all = timeout(BROKER_TIMEOUT, count_partitions(services, pipeline)).await.ok()??;
            let owned = report.status.partitions;
            (owned < all).then(|| format!("this host has only {owned} of the {all} partitions"))?
        }
    };
    Some(format!(
        "{sign}, and its store is its own, so a command given here reaches no other host; \
         give each host the command, or all of them one store.url"
    ))
}

async fn count_partitions(services: &Services, pipeline: &ManagedPipeline) -> Option<usize> {
    let mut count = 0;
    for topic in &source_topics(&*services.broker, &pipeline.config).await.ok()? {
        count += services.broker.describe(topic).await.ok()??.partitions as usize;
    }
    Some(count)
}

/// Asks the broker a little after each rebalance, and now and then.
pub async fn watch(services: &Services, pipelines: &Pipelines) {
    let mut due = HashMap::<String, (u64, Instant)>::new();
    while !services.fleet.is_shared() {
        sleep(LOOK_INTERVAL).await;
        let mut before = std::mem::take(&mut due);
        for pipeline in pipelines.all() {
            let (rebalances, now) = (pipeline.report().rebalances, Instant::now());
            let at = match before.remove(pipeline.name()) {
                Some((seen, at)) if seen == rebalances && now < at => at,
                Some((seen, _)) if seen == rebalances => {
                    let found = find(services, &pipeline).await;
                    let pause = if found.is_some() { SETTLING } else { BROKER_INTERVAL };
                    *pipeline.neighbours.lock() = found;
                    now + pause
                }
                // A restart may wait for its old session to end.
                _ if rebalances == 0 => now + 2 * BROKER_INTERVAL,
                _ => {
                    *pipeline.neighbours.lock() = None;
                    now + SETTLING
                }
            };
            due.insert(pipeline.name().to_owned(), (rebalances, at));
        }
    }
}

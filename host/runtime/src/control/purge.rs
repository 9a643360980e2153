//! `weir backlog drop`: finds where the logs end now, and counts or orders the purge of what lies below.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;
use weir_api::{Change, ControlError, DropRequest, Intent};
use weir_brokers::{Ability, Broker, BrokerError, StartingPoint, Stretch};
use weir_core::{Priority, PriorityRule};
use weir_engine::{backlog::Purge, control::Command};
use weir_formats::{Decoder, Registry};

use super::{Control, commands};
use crate::pipeline::source_topics;

const LONGEST_COUNT: Duration = Duration::from_secs(120);

/// Each topic's partitions, in the order of their numbers.
type Backlog = BTreeMap<String, Vec<StartingPoint>>;

pub async fn drop_backlog(
    control: &Control,
    pipeline: &str,
    request: DropRequest,
    intent: Intent,
) -> Result<Change, ControlError> {
    let managed = control.pipelines.get(pipeline)?;
    let (config, broker) = (&managed.config, &*control.services.broker);
    let refuse = |why: &str| Err(ControlError::Refused(why.to_owned()));
    if let Some(why) = config.broker.lacks(Ability::KeepLog) {
        return refuse(&format!(
            "{why}, so a drop could be neither counted nor undone; swap in a policy that sheds"
        ));
    }
    let mut classes = request.classes;
    classes.sort();
    classes.dedup();
    if classes.is_empty() || classes.contains(&Priority::Critical) {
        return refuse("critical messages are never dropped; name important, normal or background");
    }
    let Some(rule) = managed.in_force.borrow().plan.steering.priority.clone() else {
        return refuse(
            "every message is critical, so none can be dropped; give the pipeline a priority rule, in the file or with `weir set`",
        );
    };
    let older_than = Duration::from_millis(request.older_than_ms);
    let Ok(before) = Timestamp::now().checked_sub(older_than) else {
        return refuse("no message is that old; give a shorter age");
    };
    let mut backlog = Backlog::new();
    for topic in &source_topics(broker, config).await.map_err(unavailable)? {
        let points = broker.starting_points(&config.group, topic, config.start).await;
        backlog.insert(topic.clone(), points.map_err(unavailable)?);
    }
    let names = classes.iter().map(|class| class.name()).collect::<Vec<_>>().join(" and ");
    let what = format!("{names} messages from before {before:.0}");
    let ends = |points: &[StartingPoint]| points.iter().map(|point| (point.partition, point.end)).collect();
    let purge = Purge {
        // It passes through JSON, whose readers may keep only 53 bits.
        id: fastrand::u64(..1 << 53),
        classes,
        before_ms: before.as_millisecond(),
        ends: backlog.iter().map(|(topic, points)| (topic.clone(), ends(points))).collect(),
        reason: format!("older than {}", humantime::format_duration(older_than)),
    };
    if request.dry_run {
        let registry = control.services.registry_of(config);
        return count(broker, registry.as_ref(), &backlog, &purge, &rule, &what).await.map_err(unavailable);
    }
    commands::give(control, pipeline, Command::Purge { purge, what }, intent).await
}

/// Reads the backlog outside the group.
async fn count(
    broker: &dyn Broker,
    registry: Option<&Registry>,
    backlog: &Backlog,
    purge: &Purge,
    rule: &PriorityRule,
    what: &str,
) -> Result<Change, BrokerError> {
    let deadline = Instant::now() + LONGEST_COUNT;
    let mut decoder = registry.map(Decoder::patient);
    let mut counts = BTreeMap::<(Priority, bool), u64>::new();
    let (mut read, mut offsets, mut is_whole) = (0, 0, true);
    for (topic, points) in backlog {
        let stretch = |point: &StartingPoint| {
            Some(Stretch { partition: point.partition, offsets: point.start?..point.end })
        };
        let stretches: Vec<_> = points.iter().filter_map(stretch).collect();
        let mut browser = broker.browse_stretches(topic, &stretches).await?;
        offsets += browser.offsets();
        while is_whole && let Some((partition, mut record)) = browser.next().await? {
            let point = points
                .binary_search_by_key(&partition, |point| point.partition)
                .ok()
                .map(|index| &points[index]);
            if !point.is_some_and(|point| point.checkpoint.has_finished(&record)) {
                if let Some(decoder) = &mut decoder {
                    decoder
                        .fill_in(topic, &mut record)
                        .await
                        .map_err(|why| BrokerError::Unavailable(why.detail().to_owned()))?;
                }
                let class = PriorityRule::classify(Some(rule), &record);
                *counts.entry((class, purge.takes(class, record.timestamp_ms))).or_default() += 1;
            }
            read += 1;
            is_whole = Instant::now() < deadline;
            tokio::task::coop::consume_budget().await;
        }
    }
    let dropped: u64 = counts.iter().filter(|((_, goes), _)| *goes).map(|(_, count)| count).sum();
    let mut decisions = BTreeMap::<String, BTreeMap<_, _>>::new();
    for ((class, goes), count) in counts {
        let decision = if goes { "drop" } else { "keep" };
        decisions.entry(class.to_string()).or_default().insert(decision.to_owned(), count);
    }
    let cut_short = format!("the count stopped after {LONGEST_COUNT:?}, at {read} of {offsets} offsets");
    Ok(Change {
        summary: format!("would drop {}{dropped} {what}", if is_whole { "" } else { "at least " }),
        decisions: (!decisions.is_empty()).then_some(decisions),
        warnings: (!is_whole).then_some(cut_short).into_iter().collect(),
        ..Change::default()
    })
}

fn unavailable(error: BrokerError) -> ControlError {
    ControlError::Unavailable(error.to_string())
}

//! The backlog's levers: an operator's commands, and the steps that the fleet takes by itself.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{debug, info};
use utoipa::ToSchema;
use weir_api::{Change, ControlError, DropRequest, FleetStatus, Intent};
use weir_brokers::{Ability, BrokerError, StartingPoint, Stretch};
use weir_core::{Priority, PriorityRule};
use weir_engine::backlog::{Plan, Purge, Reports, Step, Strategy};

use super::{Control, follower::Follower, upkeep::Lookout};
use crate::pipeline::AUTOMATIC;

const MOST_PURGES: usize = 16;
const LONGEST_COUNT: Duration = Duration::from_secs(120);

/// Each topic's partitions, in the order of their numbers.
type Backlog = BTreeMap<String, Vec<StartingPoint>>;

impl Control {
    /// `None` turns off whatever is in force, drops too.
    pub async fn choose_strategy(
        &self,
        pipeline: &str,
        strategy: Option<Strategy>,
        intent: Intent,
    ) -> Result<Change, ControlError> {
        let follower = self.follower(pipeline)?;
        let config = &follower.config;
        if let Some(why) =
            config.broker.lacks(Ability::KeepLog).filter(|_| strategy == Some(Strategy::FreshFirst))
        {
            return Err(ControlError::Refused(format!(
                "{why}, so new messages cannot go first; `unordered` works"
            )));
        }
        let entry = self.entry(pipeline, "backlog", String::new(), intent);
        let written = self.write(entry, |levers| {
            let Some(strategy) = strategy else {
                levers.backlog = Plan { held_off: config.backlog.is_some(), ..Plan::default() };
                return Ok("off: messages run oldest first, in their order".to_owned());
            };
            if !levers.overrides.reorder.unwrap_or(config.allow.reorder) {
                return Err(ControlError::Refused(format!(
                    "{strategy} lets later messages of a key overtake earlier ones; to accept that, \
                     set allow.reorder = true, or run `weir set {pipeline} --reorder true`"
                )));
            }
            let plan = &mut levers.backlog;
            (plan.strategy, plan.automatic, plan.held_off) = (Some(strategy), false, false);
            Ok(format!("{strategy}, until the backlog is gone"))
        });
        let objection = |status: &weir_api::PipelineStatus| {
            (status.engine.backlog.strategy != strategy).then(|| "it does not allow reordering".to_owned())
        };
        Ok(self.await_hosts(&follower, written.await?, objection).await)
    }

    pub async fn drop_backlog(
        &self,
        pipeline: &str,
        request: DropRequest,
        intent: Intent,
    ) -> Result<Change, ControlError> {
        let follower = self.follower(pipeline)?;
        let config = &follower.config;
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
        let Some(rule) = follower.applied.borrow().steering(config).priority else {
            return refuse(
                "every message is critical, so none can be dropped; give the pipeline a priority rule, in the file or with `weir set`",
            );
        };
        let older_than = Duration::from_millis(request.older_than_ms);
        let Ok(before) = Timestamp::now().checked_sub(older_than) else {
            return refuse("no message is that old; give a shorter age");
        };
        let mut backlog = Backlog::new();
        for topic in &config.topics {
            let points = self.services.broker.starting_points(&config.group, topic, config.start).await;
            backlog.insert(topic.clone(), points.map_err(unavailable)?);
        }
        let names = classes.iter().map(|class| class.name()).collect::<Vec<_>>().join(" and ");
        let what = format!("{names} messages from before {before:.0}");
        let ends =
            |points: &[StartingPoint]| points.iter().map(|point| (point.partition, point.end)).collect();
        let purge = Purge {
            // It passes through JSON, whose readers may keep only 53 bits.
            id: fastrand::u64(..1 << 53),
            classes,
            before_ms: before.as_millisecond(),
            ends: backlog.iter().map(|(topic, points)| (topic.clone(), ends(points))).collect(),
            reason: format!("older than {}", humantime::format_duration(older_than)),
        };
        if request.dry_run {
            return self.count(&backlog, &purge, &rule, &what).await.map_err(unavailable);
        }
        let written = self.write(self.entry(pipeline, "backlog", String::new(), intent), |levers| {
            if levers.backlog.purges.len() >= MOST_PURGES {
                return Err(ControlError::Refused(format!(
                    "{MOST_PURGES} drops are under way; wait for them, or run `weir backlog off {pipeline}`"
                )));
            }
            levers.backlog.purges.push(purge.clone());
            Ok(format!("dropping {what}, as the hosts read them"))
        });
        Ok(self.await_hosts(&follower, written.await?, |_| None).await)
    }

    /// Reads the backlog outside the group.
    async fn count(
        &self,
        backlog: &Backlog,
        purge: &Purge,
        rule: &PriorityRule,
        what: &str,
    ) -> Result<Change, BrokerError> {
        let deadline = Instant::now() + LONGEST_COUNT;
        let mut counts = BTreeMap::<(Priority, bool), u64>::new();
        let (mut read, mut offsets, mut is_whole) = (0, 0, true);
        for (topic, points) in backlog {
            let stretch = |point: &StartingPoint| {
                Some(Stretch { partition: point.partition, offsets: point.start?..point.end })
            };
            let stretches: Vec<_> = points.iter().filter_map(stretch).collect();
            let mut browser = self.services.broker.browse_stretches(topic, &stretches).await?;
            offsets += browser.offsets();
            while is_whole && let Some((partition, record)) = browser.next().await? {
                let point = points
                    .binary_search_by_key(&partition, |point| point.partition)
                    .ok()
                    .map(|index| &points[index]);
                if !point.is_some_and(|point| point.has_finished(record.offset)) {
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

    /// Runs until it is dropped.
    pub(super) async fn tend_backlogs(&self, mut lookout: Lookout) {
        while let Some(fleet) = lookout.next().await {
            for follower in self.followers() {
                self.tend_backlog(&follower, &fleet).await;
            }
        }
    }

    /// Every host tries, and the first one's word holds: the others find the plan changed.
    async fn tend_backlog(&self, follower: &Follower, fleet: &FleetStatus) {
        let (pipeline, thresholds) = (&follower.config.name, follower.config.backlog);
        let (plan, may_reorder) = {
            let applied = follower.applied.borrow();
            (applied.levers.backlog.clone(), applied.steering(&follower.config).reorder)
        };
        if thresholds.is_none() && plan == Plan::default() {
            return;
        }
        let mut reports = Reports::default();
        let live = fleet.hosts.iter().filter(|host| host.live).flat_map(|host| &host.pipelines);
        for status in live.filter(|status| status.name == *pipeline) {
            reports.lag += status.engine.lag;
            reports.partitions += status.engine.partitions;
            reports.hosts.push(&status.engine.backlog);
        }
        let step = plan.next_step(thresholds.filter(|_| may_reorder), &reports);
        // Without the store this host sees only itself, and would steer only itself.
        let Some(step) = step.filter(|_| fleet.store_problem.is_none()) else { return };
        let detail = match step {
            Step::Start(strategy) => format!("{strategy}, until the lag is down to backlog.off_at"),
            Step::End(strategy) => format!("{strategy} is over"),
            Step::Rearm => "the thresholds apply again".to_owned(),
            Step::EndPurge(_) => "a drop has been through the whole backlog".to_owned(),
        };
        let intent = Intent { by: AUTOMATIC.to_owned(), reason: Some(format!("the lag is {}", reports.lag)) };
        let written = self.write(self.entry(pipeline, "backlog", String::new(), intent), |levers| {
            if levers.backlog != plan {
                return Err(ControlError::NotFound("another host or a command was first".to_owned()));
            }
            levers.backlog.take(step);
            Ok(detail.clone())
        });
        match written.await {
            Ok(_) => info!(pipeline, what = detail, lag = reports.lag, "backlog"),
            Err(error) => debug!(pipeline, %error, "no step for the backlog"),
        }
    }
}

fn unavailable(error: BrokerError) -> ControlError {
    ControlError::Unavailable(error.to_string())
}

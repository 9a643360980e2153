//! Runs each pipeline's playbook on the fleet's heartbeats, and keeps its history.
//!
//! Every host works the advice out for itself. The first live one by name journals it, and adds
//! partitions where that is allowed. Training runs on a blocking thread, one pipeline at a time.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use tracing::{debug, info, warn};
use weir_api::{FleetStatus, Intent};
use weir_engine::{Guidance, Limit};
use weir_insight::{
    Advice,
    playbook::{Outlook, Period, Playbook, Reading, Recorder, Training},
};
use weir_store::{Fleet, StoreError, Traffic};

use super::{Control, follower::Follower, upkeep::Lookout};
use crate::pipeline::AUTOMATIC;

/// What one pipeline's playbook knows on this host.
pub struct Adviser(Mutex<State>);

struct State {
    began: Instant,
    /// `None` until the group has figures.
    playbook: Option<Playbook>,
    recorder: Recorder,
    unwritten: Option<Period>,
    outlook: Outlook,
    outlook_for: Option<u64>,
    training: Training,
    /// What the engine was last told.
    guidance: Guidance,
    /// The advice on partitions that this host last acted on.
    partitions_tried: Option<usize>,
}

impl Adviser {
    /// Knows the historic capacity from the start, since an automatic rate begins with it.
    pub async fn start(fleet: &Fleet, pipeline: &str) -> Self {
        let history = history(fleet, pipeline).await.unwrap_or_default();
        let capacity_per_second = Outlook::capacity(&history, Period::number_at(unix_time()));
        Self(Mutex::new(State {
            began: Instant::now(),
            playbook: None,
            recorder: Recorder::default(),
            unwritten: None,
            outlook: Outlook { capacity_per_second, ..Outlook::default() },
            outlook_for: None,
            training: Training::default(),
            guidance: Guidance::default(),
            partitions_tried: None,
        }))
    }

    pub fn advice(&self) -> Advice {
        self.0.lock().playbook.as_ref().map(|playbook| playbook.advice().clone()).unwrap_or_default()
    }

    pub fn capacity(&self) -> Option<f64> {
        self.0.lock().outlook.capacity_per_second
    }

    /// `elder` is the advice of a host that already has some.
    fn observe(&self, config: &weir_config::Playbook, reading: Reading, elder: Option<&Advice>) -> Guidance {
        let state = &mut *self.0.lock();
        let (now, reading) = (state.began.elapsed(), Reading { outlook: state.outlook, ..reading });
        state.unwritten = state.recorder.record(&reading, unix_time()).or(state.unwritten);
        let start = || Playbook::resume(config.rules.clone(), elder.cloned().unwrap_or_default(), now);
        state.playbook.get_or_insert_with(start).observe(&reading, now)
    }
}

impl Control {
    /// Runs until it is dropped. Each loop waits for something else, and holds no other up.
    pub(super) async fn run_playbooks(&self, lookout: Lookout) {
        tokio::join!(
            self.each_second(Chore::Advise, lookout.clone()),
            self.each_second(Chore::KeepHistory, lookout.clone()),
            self.each_second(Chore::AddPartitions, lookout)
        );
    }

    async fn each_second(&self, chore: Chore, mut lookout: Lookout) {
        while let Some(status) = lookout.next().await {
            let followers = self.followers();
            match chore {
                Chore::Advise => self.advise(&followers, &status).await,
                Chore::KeepHistory => self.keep_histories(&followers).await,
                Chore::AddPartitions => self.add_advised_partitions(&followers, &status).await,
            }
        }
    }

    async fn advise(&self, followers: &[Arc<Follower>], status: &FleetStatus) {
        self.raise_alerts(followers, status);
        for follower in followers {
            let name = &follower.config.name;
            // Without the store, this host would take its own figures for the group's.
            let Some(reading) = self.reading(name, status).filter(|_| status.store_problem.is_none()) else {
                guide(follower, Guidance::default());
                continue;
            };
            let elder = status
                .live_members(name)
                .map(|(_, member)| &member.advice)
                .find(|advice| advice.replicas > 0);
            let before = follower.adviser.advice();
            guide(follower, follower.adviser.observe(&follower.config.playbook, reading, elder));
            let advice = follower.adviser.advice();
            let gist = |advice: &Advice| {
                (advice.level, advice.usual_replicas.map(|_| advice.replicas), advice.partitions)
            };
            let is_only_settling = advice.level == before.level && advice.usual_replicas.is_none();
            if gist(&advice) != gist(&before) && !is_only_settling && self.leads(name, status) {
                let reason = advice.sign.map(|sign| sign.words().to_owned());
                self.journal_step(name, "advice", advice.to_string(), reason).await;
            }
        }
    }

    fn reading(&self, pipeline: &str, status: &FleetStatus) -> Option<Reading> {
        let figures = self.group_figures(pipeline, status).filter(|figures| figures.partitions > 0)?;
        let members = || status.live_members(pipeline).map(|(_, member)| member);
        Some(Reading {
            lag: members().map(|member| member.engine.source_lag).fold(0, u64::saturating_add),
            oldest_age: members().map(|member| member.engine.pressing_age).max()?,
            produced_per_second: figures.produced_per_second,
            finished_per_second: members().map(|member| member.finished_per_second).sum(),
            succeeded_per_second: figures.succeeded_per_second,
            sla: figures.sla,
            retention: figures.retention,
            hosts: figures.hosts,
            partitions: figures.partitions,
            hosts_share_queues: figures.hosts_share_queues(),
            more_hosts_are_no_help: figures.downstream_is_limit
                || members().any(|member| member.paused || member.engine.limited_by == Limit::Rate),
            outlook: Outlook::default(),
        })
    }

    fn leads(&self, pipeline: &str, status: &FleetStatus) -> bool {
        let first = status.live_members(pipeline).next();
        status.store_problem.is_none() && first.is_some_and(|(host, _)| host.host == self.services.host)
    }

    async fn journal_step(&self, pipeline: &str, action: &str, detail: String, reason: Option<String>) {
        info!(pipeline, what = detail, reason, "{action}");
        if let Err(error) =
            self.note(pipeline, action, detail, Intent { by: AUTOMATIC.to_owned(), reason }).await
        {
            warn!(pipeline, %error, "the journal lacks this step of the playbook");
        }
    }

    async fn keep_histories(&self, followers: &[Arc<Follower>]) {
        for follower in followers.iter().filter(|_| self.fleet().problem().is_none()) {
            if let Err(error) = self.keep_history(follower).await {
                debug!(pipeline = follower.config.name, %error, "cannot keep the traffic history");
            }
        }
    }

    async fn keep_history(&self, follower: &Follower) -> anyhow::Result<()> {
        let (name, state, present) =
            (&follower.config.name, &follower.adviser.0, Period::number_at(unix_time()));
        let unwritten = state.lock().unwritten;
        if let Some(Period { number, produced, succeeded, mean_lag }) = unwritten {
            self.fleet()
                .record_traffic(name, Traffic { period: number, produced, succeeded, mean_lag })
                .await?;
            state.lock().unwritten = None;
        } else if state.lock().outlook_for == Some(present) {
            return Ok(());
        }
        let history = history(self.fleet(), name).await?;
        let mut training = std::mem::take(&mut state.lock().training);
        let look_ahead = move || (Outlook::new(&history, present, &mut training), training);
        let (outlook, training) = tokio::task::spawn_blocking(look_ahead).await?;
        let mut state = state.lock();
        if state.outlook.capacity_per_second != outlook.capacity_per_second {
            // The capacity reaches the engine with the levers.
            follower.wanted.send_modify(|_| {});
        }
        (state.outlook, state.outlook_for, state.training) = (outlook, Some(present), training);
        Ok(())
    }

    async fn add_advised_partitions(&self, followers: &[Arc<Follower>], status: &FleetStatus) {
        for follower in followers {
            let (config, advised) = (&follower.config, follower.adviser.advice().partitions);
            let is_new =
                std::mem::replace(&mut follower.adviser.0.lock().partitions_tried, advised) != advised;
            let Some((advised, most)) = advised.zip(config.playbook.add_partitions_up_to) else { continue };
            if is_new
                && self.leads(&config.name, status)
                && let Err(error) = self.add_partitions(config, advised.min(most)).await
            {
                self.journal_step(
                    &config.name,
                    "partitions",
                    "none added".to_owned(),
                    Some(format!("{error:#}")),
                )
                .await;
            }
        }
    }

    /// Each topic grows by the same ratio, so that together they have `wanted` at most.
    async fn add_partitions(&self, config: &weir_config::Pipeline, wanted: usize) -> anyhow::Result<()> {
        let mut counts = Vec::new();
        for topic in &config.topics {
            counts.extend(
                self.services.broker.describe(topic).await?.map(|info| (topic, info.partitions as usize)),
            );
        }
        let total = counts.iter().map(|(_, count)| count).sum::<usize>().max(1);
        for (topic, count) in counts {
            let grown = count * wanted / total;
            if grown > count {
                self.services.broker.add_partitions(topic, grown).await?;
                let (detail, reason) =
                    (format!("{topic} grew from {count} to {grown}"), "the playbook advised it");
                self.journal_step(&config.name, "partitions", detail, Some(reason.to_owned())).await;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Chore {
    Advise,
    KeepHistory,
    AddPartitions,
}

/// Wakes the driver only for news.
fn guide(follower: &Follower, guidance: Guidance) {
    if std::mem::replace(&mut follower.adviser.0.lock().guidance, guidance) != guidance {
        follower.pipeline.guide(guidance);
    }
}

async fn history(fleet: &Fleet, pipeline: &str) -> Result<Vec<Period>, StoreError> {
    let period = |Traffic { period, produced, succeeded, mean_lag }| Period {
        number: period,
        produced,
        succeeded,
        mean_lag,
    };
    Ok(fleet.traffic(pipeline).await?.into_iter().map(period).collect())
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

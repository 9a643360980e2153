//! This host's status, and the other hosts' as their heartbeats carry it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{MissedTickBehavior, interval, timeout},
};
use tracing::debug;
use weir_api::{FleetStatus, HostStatus, PipelineStatus, PluginStatus, StuckMessage, SwapStatus};
use weir_config::durations::millis;
use weir_engine::{
    Stuck,
    control::{Choice, ModeChoice, Plan, Role, Swap},
};

use super::{budget, heartbeat, managed::ManagedPipeline, pipelines::Pipelines};
use crate::services::Services;

const BEAT_INTERVAL: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct StatusBoard {
    services: Arc<Services>,
    pipelines: Arc<Pipelines>,
    has_news: Arc<Notify>,
    latest: watch::Sender<Arc<FleetStatus>>,
}

/// Gets the fleet's status once a second. One that is busy holds no other up, and misses some.
pub(crate) struct StatusWatch(watch::Receiver<Arc<FleetStatus>>);

impl StatusWatch {
    pub async fn next(&mut self) -> Option<Arc<FleetStatus>> {
        self.0.changed().await.ok()?;
        Some(self.0.borrow_and_update().clone())
    }
}

impl StatusBoard {
    pub(super) fn new(services: Arc<Services>, pipelines: Arc<Pipelines>, has_news: Arc<Notify>) -> Self {
        Self { services, pipelines, has_news, latest: watch::Sender::default() }
    }

    pub async fn fleet(&self) -> FleetStatus {
        let Services { fleet, host, .. } = &*self.services;
        let heartbeats = if fleet.is_shared() { fleet.hosts().await } else { Ok(Vec::new()) };
        let (heartbeats, store_problem) = match heartbeats {
            Ok(heartbeats) => (heartbeats, fleet.problem()),
            Err(error) => (Vec::new(), Some(error)),
        };
        let others = heartbeats.into_iter().filter(|beat| beat.host != *host && store_problem.is_none());
        let mut hosts: Vec<_> = others.map(heartbeat::read).chain([self.own()]).collect();
        hosts.sort_by(|a, b| a.host.cmp(&b.host));
        let store_problem = store_problem.map(|error| error.to_string());
        FleetStatus { hosts, store_problem, ..FleetStatus::default() }
    }

    /// For a caller who may read payloads. Heartbeats carry no details, so only this host's are there.
    pub async fn fleet_with_details(&self) -> FleetStatus {
        let with_detail = |stuck: Stuck| StuckMessage {
            detail: Some(stuck.reason.detail().to_owned()),
            ..stuck_message(stuck)
        };
        self.fleet_and_own(|status, pipeline| {
            let own = pipeline.report().status;
            (status.stuck, status.failing) =
                by_blame(own.stuck.into_iter().map(with_detail).collect(), own.is_outage);
            status.busiest_tenants = own.busiest_tenants;
        })
        .await
    }

    /// `complete` adds what no heartbeat carries to each of this host's pipelines.
    pub(crate) async fn fleet_and_own(
        &self,
        complete: impl Fn(&mut PipelineStatus, &ManagedPipeline),
    ) -> FleetStatus {
        let mut fleet = self.fleet().await;
        let own = fleet.hosts.iter_mut().filter(|host| host.host == self.services.host);
        for status in own.flat_map(|host| &mut host.pipelines) {
            if let Ok(pipeline) = self.pipelines.get(&status.name) {
                complete(status, &pipeline);
            }
        }
        fleet
    }

    pub(crate) fn of(&self, pipeline: &ManagedPipeline) -> PipelineStatus {
        let (config, report, in_force) = (&pipeline.config, pipeline.report(), pipeline.in_force.borrow());
        let (mut engine, mut problems, concurrency) =
            (report.status, report.problems, in_force.plan.steering.concurrency);
        let unknown = in_force.desired.unknown_overrides.iter();
        problems
            .extend(unknown.map(|key| format!("this host does not know the override {key:?}; upgrade it")));
        problems.extend(pipeline.neighbours.lock().clone());
        problems.extend((pipeline.most_calls < concurrency).then(|| {
            format!("the limit of open files affords only {} calls at once; raise it", pipeline.most_calls)
        }));
        let (stuck, failing) =
            by_blame(engine.stuck.drain(..).map(stuck_message).collect(), engine.is_outage);
        PipelineStatus {
            name: config.name.clone(),
            group: config.group.clone(),
            topics: report.topics.map_or_else(|| config.topics.clone(), |topics| topics.to_vec()),
            sla_ms: millis(config.sla),
            mode_choice: in_force.desired.mode.filter(|mode| *mode != ModeChoice::Auto),
            paused: in_force.desired.paused,
            concurrency,
            finished_per_second: report.finished_per_second,
            figures: report.figures.for_heartbeat(),
            figures_age_ms: report.measured_at.map_or(0, |at| millis(at.elapsed())),
            rebalances: report.rebalances,
            instances: budget::instances(&pipeline.loader.budget, &in_force),
            plugins: plugins(&in_force.plan),
            last_canary: in_force.desired.last_canary.clone(),
            overrides: in_force.desired.overrides.clone(),
            stuck,
            failing,
            pressure_level: None,
            waits_for_orders: in_force.plan.waits_for_orders,
            busiest_tenants: Vec::new(),
            all_failing: engine.all_failing.as_ref().map_or(0, |failing| failing.messages),
            engine,
            problems,
            desired_version: in_force.settled_version,
            desired_problem: in_force.plan.problem.clone(),
            cannot_run: !in_force.plan.roles.contains_key(&Role::Handler) && in_force.plan.problem.is_some(),
            only_here: in_force.only_here,
            runs_without_store: in_force.runs_without_store,
            advice: pipeline.adviser.advice(),
            alerts: self
                .services
                .webhook
                .as_ref()
                .and_then(|webhook| webhook.watches().standing(&config.name)),
        }
    }

    pub(crate) fn watch(&self) -> StatusWatch {
        StatusWatch(self.latest.subscribe())
    }

    /// Brings the next heartbeat forward.
    pub(crate) fn beat_now(&self) {
        self.has_news.notify_one();
    }

    /// Writes heartbeats and feeds the watches, until it is dropped.
    pub(crate) async fn run(&self) {
        let Services { fleet, host, .. } = &*self.services;
        let beat = async {
            while fleet.is_shared() {
                if let Err(error) = fleet.beat(host, &heartbeat::write(&self.own()).unwrap_or_default()).await
                {
                    debug!(%error, "cannot write the heartbeat");
                }
                timeout(BEAT_INTERVAL, self.has_news.notified()).await.ok();
            }
        };
        let look = async {
            let mut ticks = interval(BEAT_INTERVAL);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                self.latest.send_replace(Arc::new(self.fleet().await));
            }
        };
        tokio::join!(beat, look);
    }

    pub(crate) async fn leave(&self) {
        timeout(LEAVE_TIMEOUT, self.services.fleet.leave(&self.services.host)).await.ok();
    }

    fn own(&self) -> HostStatus {
        HostStatus {
            host: self.services.host.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            silent_ms: 0,
            live: true,
            pipelines: self.pipelines.all().iter().map(|pipeline| self.of(pipeline)).collect(),
        }
    }
}

fn plugins(plan: &Plan) -> Vec<PluginStatus> {
    let status = |role: Role, plugin: &Choice, swap: Option<&Swap>| PluginStatus {
        role,
        name: plugin.name.clone(),
        digest: plugin.digest.clone(),
        swap: swap.map(|swap| SwapStatus {
            id: Some(swap.id),
            by: swap.by.clone(),
            reason: swap.reason.clone(),
            at: swap.at,
            until: swap.until,
            settings: plugin.settings.keys().cloned().collect(),
            canary_percent: swap.canary.map(|canary| canary.percent),
        }),
    };
    let in_roles = plan.roles.iter().map(|(role, it)| status(*role, &it.plugin, it.swap.as_ref()));
    in_roles.chain(plan.canary.iter().map(|swap| status(swap.role, &swap.plugin, Some(swap)))).collect()
}

/// Those that are stuck, and those that only share an outage.
fn by_blame(messages: Vec<StuckMessage>, is_outage: bool) -> (Vec<StuckMessage>, Vec<StuckMessage>) {
    if is_outage { (Vec::new(), messages) } else { (messages, Vec::new()) }
}

fn stuck_message(stuck: Stuck) -> StuckMessage {
    StuckMessage {
        id: stuck.message.id.to_string(),
        topic: stuck.topic.to_string(),
        partition: stuck.partition,
        offset: stuck.message.record.offset.0,
        attempts: stuck.attempts,
        reason: stuck.reason.class().to_owned(),
        parked: stuck.parked,
        detail: None,
    }
}

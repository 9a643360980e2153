//! This host's figures, and the other hosts' as their heartbeats carry them.

use std::time::Duration;

use weir_api::{FleetStatus, HostStatus, PipelineStatus, PluginStatus, Role, StuckMessage, SwapStatus};
use weir_config::durations::millis;
use weir_engine::Stuck;
use weir_store::Heartbeat;

use super::{
    Control,
    follower::{Applied, Follower},
    levers::{Choice, Swap},
};

/// Five missed heartbeats.
const SILENCE: Duration = Duration::from_secs(5);

impl Control {
    pub async fn status(&self) -> FleetStatus {
        let heartbeats = if self.fleet().is_shared() { self.fleet().hosts().await } else { Ok(Vec::new()) };
        let (heartbeats, store_problem) = match heartbeats {
            Ok(heartbeats) => (heartbeats, self.fleet().problem()),
            Err(error) => (Vec::new(), Some(error)),
        };
        let others =
            heartbeats.into_iter().filter(|beat| beat.host != self.services.host && store_problem.is_none());
        let mut hosts: Vec<_> = others.map(from_heartbeat).chain([self.own_status()]).collect();
        hosts.sort_by(|a, b| a.host.cmp(&b.host));
        FleetStatus { hosts, store_problem: store_problem.map(|error| error.to_string()) }
    }

    /// For a caller who may read payloads. Heartbeats carry no details, so only this host's are there.
    pub async fn status_with_details(&self) -> FleetStatus {
        let mut status = self.status().await;
        let own = status.hosts.iter_mut().filter(|host| host.host == self.services.host);
        for pipeline in own.flat_map(|host| &mut host.pipelines) {
            let Ok(follower) = self.follower(&pipeline.name) else { continue };
            let with_detail = |stuck: Stuck| StuckMessage {
                detail: Some(stuck.reason.detail().to_owned()),
                ..stuck_message(stuck)
            };
            pipeline.stuck = follower.pipeline.report().status.stuck.into_iter().map(with_detail).collect();
        }
        status
    }

    pub(super) fn own_status(&self) -> HostStatus {
        HostStatus {
            host: self.services.host.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            silent_ms: 0,
            live: true,
            pipelines: self.followers().iter().map(|follower| self.pipeline_status(follower)).collect(),
        }
    }

    pub(super) fn pipeline_status(&self, follower: &Follower) -> PipelineStatus {
        PipelineStatus { alerts: self.watches.standing(&follower.config.name), ..pipeline_status(follower) }
    }
}

/// A host of another version may say more, or something that this one cannot read. It is still listed.
fn from_heartbeat(beat: Heartbeat) -> HostStatus {
    let status = serde_json::from_str(&beat.json).unwrap_or_default();
    HostStatus {
        host: beat.host,
        silent_ms: millis(beat.silent_for),
        live: beat.silent_for < SILENCE,
        ..status
    }
}

fn pipeline_status(follower: &Follower) -> PipelineStatus {
    let (config, report) = (&follower.config, follower.pipeline.report());
    let (applied, mut status) = (follower.applied.borrow(), report.status);
    PipelineStatus {
        name: config.name.clone(),
        group: config.group.clone(),
        topics: config.topics.clone(),
        sla_ms: millis(config.sla),
        mode_lever: applied.levers.mode.filter(|mode| *mode != weir_api::ModeChoice::Auto),
        paused: applied.levers.paused,
        concurrency: applied.levers.overrides.concurrency.unwrap_or(config.concurrency),
        finished_per_second: report.finished_per_second,
        figures: report.figures.for_heartbeat(),
        figures_age_ms: report.measured_at.map_or(0, |at| millis(at.elapsed())),
        rebalances: report.rebalances,
        instances: follower.instances(&applied),
        plugins: plugins(follower, &applied),
        overrides: applied.levers.overrides.clone(),
        stuck: std::mem::take(&mut status.stuck).into_iter().map(stuck_message).collect(),
        all_failing: status.all_failing.as_ref().map_or(0, |failing| failing.messages),
        problems: report.problems,
        levers_version: applied.stored.version,
        levers_problem: applied.problem.clone(),
        only_here: applied.stored.local_changes > 0,
        advice: follower.adviser.advice(),
        alerts: None,
        engine: status,
    }
}

fn plugins(follower: &Follower, applied: &Applied) -> Vec<PluginStatus> {
    let configured = |role, file: &Choice| PluginStatus {
        role,
        name: file.name.clone(),
        digest: file.digest.clone(),
        swap: None,
    };
    let swapped = |swap: &Swap| PluginStatus {
        swap: Some(SwapStatus {
            by: swap.by.clone(),
            reason: swap.reason.clone(),
            at: swap.at,
            until: swap.until,
            settings: swap.plugin.settings.keys().cloned().collect(),
            canary_percent: swap.canary.map(|canary| canary.percent),
        }),
        ..configured(swap.role, &swap.plugin)
    };
    let in_role = |role| {
        applied
            .swaps
            .get(&role)
            .map(swapped)
            .or_else(|| Some(configured(role, follower.loader.files().get(&role)?)))
    };
    Role::ALL.into_iter().filter_map(in_role).chain(applied.canary.as_ref().map(swapped)).collect()
}

fn stuck_message(stuck: Stuck) -> StuckMessage {
    StuckMessage {
        id: stuck.message.id.to_string(),
        topic: stuck.topic.to_string(),
        partition: stuck.partition,
        offset: stuck.message.record.offset.0,
        attempts: stuck.attempts,
        reason: stuck.reason.class().to_owned(),
        detail: None,
    }
}

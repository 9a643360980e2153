//! Shows each pipeline's watch the fleet's heartbeats, and hands what it has to say to the webhook.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::info;
use weir_engine::{
    BreakerState,
    alerts::{Member, Sight, Standing, Watch},
    doctor::BrokerHealth,
};

use super::{Control, FleetStatus, doctor::examination, follower::Follower};
use crate::alerts::Alert;

/// By pipeline. A watch outlives a reload, which must not repeat its alerts.
#[derive(Default)]
pub(super) struct Watches(Mutex<BTreeMap<String, Watch>>);

impl Watches {
    pub fn standing(&self, pipeline: &str) -> Option<Standing> {
        self.0.lock().get(pipeline).map(|watch| watch.standing().clone())
    }
}

impl Control {
    pub(super) fn raise_alerts(&self, followers: &[Arc<Follower>], status: &FleetStatus) {
        let Some(webhook) = &self.services.webhook else { return };
        let (now, mut alerts) = (Timestamp::now(), Vec::new());
        for pipeline in followers.iter().map(|follower| &follower.config.name) {
            let found = examination(pipeline, status, BrokerHealth::default());
            let members = status.members(pipeline).map(|(host, own)| Member {
                host: &host.host,
                live: host.live,
                breaker_is_open: own.breaker == BreakerState::Open,
                dead_letters: own.counters.dead_letters,
                standing: own.alerts.as_ref(),
            });
            let sight = Sight {
                level: found.advice.as_ref().map(|advice| advice.level).unwrap_or_default(),
                diagnosis: &found.diagnosis,
                members: members.collect(),
                is_partial: status.store_problem.is_some(),
            };
            let mut watches = self.watches.0.lock();
            let watch = watches.entry(pipeline.clone()).or_default();
            let notices = watch.observe(&webhook.rules, &self.services.host, &sight, now.as_millisecond());
            alerts.extend(
                notices.into_iter().map(|notice| Alert::new(pipeline, notice, &found.diagnosis, now)),
            );
        }
        if !alerts.is_empty() {
            // The sooner the others know what was said, the less a crash repeats.
            self.beat_now.notify_one();
        }
        for alert in &alerts {
            info!(text = alert.text, "alert");
        }
        webhook.send(alerts);
    }
}

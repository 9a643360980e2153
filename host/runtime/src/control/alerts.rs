//! Shows each pipeline's watch the fleet's heartbeats, and words what it has to say.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;
use weir_api::FleetStatus;
use weir_core::BreakerState;
use weir_insight::{
    alerts::{Member, Sight, Standing},
    doctor::BrokerHealth,
};
use weir_store::Store;

use super::{Control, doctor::examination, follower::Follower};
use crate::alerts::{self, Alert, Webhook};

/// The webhook's watches, and the task that keeps them in the store, through a drain too.
#[derive(Default)]
pub(super) struct Watches(OnceLock<(alerts::Watches, AbortOnDropHandle<()>)>);

impl Watches {
    pub fn standing(&self, pipeline: &str) -> Option<Standing> {
        self.0.get()?.0.standing(pipeline)
    }

    fn of(&self, webhook: &Webhook, store: &Store) -> &alerts::Watches {
        let start = || {
            let keeping = tokio::spawn(webhook.watches().clone().keep_in(store.clone()));
            (webhook.watches().clone(), AbortOnDropHandle::new(keeping))
        };
        &self.0.get_or_init(start).0
    }
}

impl Control {
    pub(super) fn raise_alerts(&self, followers: &[Arc<Follower>], status: &FleetStatus) {
        let Some(webhook) = &self.services.webhook else { return };
        let now = Timestamp::now();
        for pipeline in followers.iter().map(|follower| &follower.config.name) {
            let found = examination(pipeline, status, BrokerHealth::default());
            let members = status.members(pipeline).map(|(host, own)| Member {
                host: &host.host,
                live: host.live,
                breaker_is_open: own.engine.breaker == BreakerState::Open,
                dead_letters: own.engine.counters.dead_letters,
                standing: own.alerts.as_ref(),
            });
            let sight = Sight {
                level: found.advice.as_ref().map(|advice| advice.level).unwrap_or_default(),
                diagnosis: &found.diagnosis,
                members: members.collect(),
                is_partial: status.store_problem.is_some(),
            };
            let word = |notice| {
                let alert = Alert::new(pipeline, notice, &found.diagnosis, now);
                info!(text = alert.text, "alert");
                // The sooner the others know what was said, the less a crash repeats.
                self.beat_now.notify_one();
                serde_json::to_string(&alert).unwrap_or_default()
            };
            self.watches.of(webhook, &self.services.store).update(pipeline, |watch| {
                watch.observe(&webhook.rules, &self.services.host, &sight, now.as_millisecond(), word);
            });
        }
    }
}

//! What a host does for the fleet unasked: it polls the levers, beats, and ends trials and timed swaps.
//!
//! Each operation on the store serves all the pipelines: four polls, a beat and a look each second.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tracing::{debug, info};
use uuid::Uuid;
use weir_api::{ControlError, FleetStatus, Intent};
use weir_core::Level;
use weir_engine::{CanaryResult, Tally};

use super::{Control, follower::Follower, levers::Levers};
use crate::pipeline::AUTOMATIC;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const BEAT_INTERVAL: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Hears of each look at the fleet. One that is busy holds no other up, and misses looks.
#[derive(Clone)]
pub(super) struct Lookout(watch::Receiver<Arc<FleetStatus>>);

impl Lookout {
    pub async fn next(&mut self) -> Option<Arc<FleetStatus>> {
        self.0.changed().await.ok()?;
        Some(self.0.borrow_and_update().clone())
    }
}

impl Control {
    /// Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        let (sights, sight) = watch::channel(Arc::default());
        tokio::join!(
            self.poll(),
            self.beat(),
            self.pulse.keep(),
            self.prune(),
            self.look(sights),
            self.share_pressure(Lookout(sight.clone())),
            self.run_playbooks(Lookout(sight.clone())),
            self.tend_backlogs(Lookout(sight))
        );
    }

    pub async fn leave(&self) {
        timeout(LEAVE_TIMEOUT, self.fleet().leave(&self.services.host)).await.ok();
    }

    async fn poll(&self) {
        loop {
            match self.fleet().levers().await {
                Ok(mut stored) => {
                    for follower in self.followers() {
                        let stored = stored.remove(&follower.config.name).unwrap_or_default();
                        follower
                            .wanted
                            .send_if_modified(|wanted| std::mem::replace(wanted, stored.clone()) != stored);
                        self.end_what_is_over(&follower).await;
                        self.pause_for_rejects(&follower).await;
                    }
                }
                Err(error) => debug!(%error, "cannot read the levers"),
            }
            timeout(POLL_INTERVAL, self.poll_now.notified()).await.ok();
        }
    }

    async fn beat(&self) {
        while self.fleet().is_shared() {
            let json = serde_json::to_string(&self.own_status()).unwrap_or_default();
            if let Err(error) = self.fleet().beat(&self.services.host, &json).await {
                debug!(%error, "cannot write the heartbeat");
            }
            timeout(BEAT_INTERVAL, self.beat_now.notified()).await.ok();
        }
    }

    async fn look(&self, sights: watch::Sender<Arc<FleetStatus>>) {
        let mut ticks = interval(BEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            sights.send_replace(Arc::new(self.status().await));
        }
    }

    /// The host that owns a deferred partition may not be the one that is pressed.
    async fn share_pressure(&self, mut lookout: Lookout) {
        let mut deferrals_seen = HashMap::new();
        while let Some(fleet) = lookout.next().await {
            let before = std::mem::take(&mut deferrals_seen);
            if self.followers().iter().all(|follower| !follower.applied.borrow().reads_deferred) {
                continue;
            }
            let others = fleet.hosts.iter().filter(|host| host.live && host.host != self.services.host);
            for (host, status) in others.flat_map(|host| host.pipelines.iter().map(move |it| (host, it))) {
                let (key, deferrals) =
                    ((host.host.clone(), status.name.clone()), status.engine.counters.deferred);
                let is_pressed = status.engine.level != Level::Green
                    || before.get(&key).is_some_and(|seen| *seen < deferrals);
                if let (true, Ok(follower)) = (is_pressed, self.follower(&status.name)) {
                    follower.pipeline.hold_returns();
                }
                deferrals_seen.insert(key, deferrals);
            }
        }
    }

    async fn prune(&self) {
        loop {
            sleep(PRUNE_INTERVAL).await;
            let Ok(stored) = self.fleet().levers().await else { continue };
            // Levers that this host cannot read may name any plugin.
            let Ok(levers) =
                stored.values().map(|stored| Levers::parse(&stored.json)).collect::<Result<Vec<_>, _>>()
            else {
                continue;
            };
            let in_use: Vec<_> =
                levers.into_iter().flat_map(|levers| levers.swaps).map(|swap| swap.plugin.digest).collect();
            if let Err(error) = self.fleet().prune(&in_use).await {
                debug!(%error, "cannot prune the store");
            }
        }
    }

    /// Every host tries, and the first one's word holds: the others find the swap already gone or promoted.
    async fn end_what_is_over(&self, follower: &Follower) {
        let (expired, on_trial) = {
            let applied = follower.applied.borrow();
            let expired = applied.levers.swaps.iter().find(|swap| swap.has_expired(Timestamp::now()));
            (expired.map(|swap| swap.id), applied.canary.as_ref().map(|swap| swap.id))
        };
        // An expired swap is out of force by the clock alone, so its removal can wait for the store.
        if let Some(id) = expired.filter(|_| self.fleet().problem().is_none()) {
            let revert =
                |levers: &mut Levers| Some(format!("{} is out of force", levers.remove(id)?.plugin.label()));
            self.conclude(follower, id, "revert", "its time is over".to_owned(), revert).await;
        }
        let Some(id) = on_trial else { return };
        let Some(CanaryResult { passed, canary, old, .. }) =
            follower.pipeline.trial().filter(|trial| trial.id == id.as_u128())
        else {
            return;
        };
        let tally = |tally: Tally| format!("{} of {}", tally.failures, tally.outcomes);
        let evidence = format!("the canary failed {}, and the old plugin {}", tally(canary), tally(old));
        let end_trial = |levers: &mut Levers| {
            let swap = levers.swaps.iter_mut().find(|swap| swap.id == id)?;
            swap.canary.take()?;
            let label = swap.plugin.label();
            if passed {
                return Some(format!("canary {label} is the handler"));
            }
            levers.remove(id).map(|_| format!("canary {label} is withdrawn"))
        };
        self.conclude(follower, id, if passed { "promote" } else { "rollback" }, evidence, end_trial).await;
    }

    async fn conclude(
        &self,
        follower: &Follower,
        swap: Uuid,
        action: &str,
        reason: String,
        change: impl Fn(&mut Levers) -> Option<String>,
    ) {
        let pipeline = &follower.config.name;
        let intent = Intent { by: AUTOMATIC.to_owned(), reason: Some(reason.clone()) };
        let already_done = || ControlError::NotFound("another host was first".to_owned());
        match self
            .write(self.entry(pipeline, action, String::new(), intent), |levers| {
                change(levers).ok_or_else(already_done)
            })
            .await
        {
            Ok(written) => {
                info!(pipeline, what = written.entry.detail, reason, "{action}");
                self.fleet().follow_up(swap, &format!("{action}: {reason}")).await.ok();
            }
            Err(error) => debug!(pipeline, %error, "no {action}"),
        }
    }
}

//! Shows a pipeline's watch the fleet's heartbeats, and words what it has to say.

use jiff::Timestamp;
use tracing::info;
use weir_api::{Examination, FleetStatus};
use weir_core::BreakerState;
use weir_insight::alerts::{Member, Sight};

use crate::{alerts::Alert, control::Control};

pub fn raise(control: &Control, found: &Examination, status: &FleetStatus) {
    let Some(webhook) = &control.services.webhook else { return };
    let (pipeline, now) = (&found.pipeline, Timestamp::now());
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
        control.status.beat_now();
        serde_json::to_string(&alert).unwrap_or_default()
    };
    webhook.watches().update(pipeline, |watch| {
        watch.observe(&webhook.rules, &control.services.host, &sight, now.as_millisecond(), word);
    });
}

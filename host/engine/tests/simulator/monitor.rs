//! Whatever happens to an engine, its figures agree with its status, and the doctor can read them.

use std::time::{Duration, Instant};

use weir_engine::Engine;
use weir_insight::{
    Advice, HostView,
    doctor::{BrokerHealth, Cause, diagnose},
};

pub fn check(engine: &mut Engine, now: Instant) {
    if !engine.measure(false, now) {
        return;
    }
    let (status, figures) = (engine.status(now), engine.figures().clone());
    assert_eq!((figures.flow.lag, figures.held), (status.lag, status.window.messages));
    assert_eq!(figures.partitions.iter().map(|partition| partition.flow.lag).sum::<u64>(), status.lag);
    assert!(figures.flow.succeeded_per_second <= figures.flow.finished_per_second);

    // A few messages that have only begun to fail are no backlog yet.
    let stuck_for = figures.blocker.as_ref().map_or(figures.flow.oldest_age, |it| it.duration);
    let others = figures.flow.lag.saturating_sub((figures.failing + figures.calls.running) as u64);
    let is_hiccup = (1..5).contains(&figures.failing)
        && others as f64 <= figures.flow.finished_per_second
        && stuck_for < Duration::from_secs(20);
    let is_behind = figures.is_behind() && !is_hiccup;
    let hosts = [HostView { figures, status, ..HostView::default() }];
    let diagnosis = diagnose("orders", &hosts, &Advice::default(), BrokerHealth::default());
    assert!(
        !is_behind || diagnosis.finding.cause != Cause::Healthy,
        "a backlog was called healthy: {:#?}",
        hosts[0].figures
    );
    assert!(diagnosis.figures.net_drain_per_second.is_finite());
}

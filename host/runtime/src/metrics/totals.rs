//! The counters. Each begins anew when its pipeline does.

use weir_sandbox::Refusal;

use super::catalogue::{Catalogue, by, each};

pub fn define(all: &Catalogue) {
    messages(all);
    cost(all);
    events(all);
}

fn messages(all: &Catalogue) {
    all.pipeline("weir_fetched_messages_total", "Messages taken from the broker", |it| {
        it.report.status.counters.fetched
    });
    all.pipeline("weir_finished_messages_total", "Messages by how they finished", |it| {
        let counters = it.report.status.counters;
        each(
            "result",
            [
                ("done", counters.done),
                ("duplicate", counters.duplicates),
                ("dead_letter", counters.dead_letters),
                ("retry_topic", counters.sent_to_retry_topics),
                ("deferred", counters.deferred),
                ("dropped", counters.dropped),
                ("filtered", counters.filtered),
            ],
        )
    });
    all.pipeline("weir_outcomes_total", "Tries of a message by outcome", |it| {
        let (done, work) = (it.report.status.counters.done, it.report.status.work);
        each(
            "outcome",
            [
                ("done", done),
                ("retry", work.retries),
                ("unavailable", work.unavailable),
                ("reject", work.rejects),
                ("fault", work.faults),
            ],
        )
    });
    all.pipeline("weir_degraded_messages_total", "Messages done on the degraded handler", |it| {
        it.report.status.counters.degraded
    });
    all.pipeline("weir_unreadable_messages_total", "Messages that the priority rule could not read", |it| {
        it.report.status.counters.unreadable
    });
    all.pipeline("weir_evicted_messages_total", "Tries that the memory budget stopped, to run again", |it| {
        it.report.status.counters.evicted
    });
    all.pipeline("weir_expired_messages_total", "Offsets that retention deleted unconsumed", |it| {
        it.report.expired
    });
}

fn cost(all: &Catalogue) {
    all.pipeline("weir_handler_calls_total", "Calls that returned", |it| it.report.status.work.calls);
    all.pipeline("weir_handler_messages_total", "Messages in calls that returned", |it| {
        it.report.status.work.messages
    });
    all.pipeline("weir_handler_seconds_total", "The whole time of calls", |it| {
        it.report.status.work.time.whole
    });
    all.pipeline("weir_handler_computing_seconds_total", "The time of calls on a core", |it| {
        it.report.status.work.time.computing
    });
    all.pipeline("weir_handler_downstream_seconds_total", "The time of calls in HTTP and SQL", |it| {
        it.report.status.work.time.downstream
    });
    all.plugins("weir_policy_calls_total", "Calls of the policy that returned", |it| it.policy_cost().0);
    all.plugins("weir_policy_computing_seconds_total", "The time of calls on a core", |it| {
        it.policy_cost().1
    });
}

fn events(all: &Catalogue) {
    all.pipeline("weir_rebalances_total", "Times that partitions came or went", |it| it.report.rebalances);
    all.pipeline("weir_swaps_total", "Swaps, rollbacks, reverts and promotions that took effect", |it| {
        it.swaps
    });
    all.plugins("weir_refused_samples_total", "Samples of plugins' own metrics that were dropped", |it| {
        Vec::from(Refusal::ALL.map(|why| by("reason", why.name(), it.refused(why))))
    });
    all.host("weir_alerts_total", "Alerts for the webhook by what became of them", |it| {
        it.alerts.map(|it| each("result", [("sent", it.sent), ("failed", it.failed)]))
    });
}

//! The gauges of this host, and of the partitions that it owns.

use weir_api::PluginStatus;
use weir_core::{BreakerState, Mode};

use super::catalogue::{Catalogue, Labelled, by, each, label, spelling, stages};

pub fn define(all: &Catalogue) {
    process(all);
    state(all);
    window(all);
    calls(all);
    partitions(all);
}

fn process(all: &Catalogue) {
    all.host("weir_host_info", "Always 1", |_| by("version", env!("CARGO_PKG_VERSION"), true));
    all.host("weir_log_lines_dropped_total", "Lines of the log that nobody read in time", |_| {
        crate::logging::dropped_lines()
    });
    all.host("weir_host_store_up", "1 while the store answers", |it| it.store_is_up);
    all.host("weir_host_cpu_ratio", "The share in use of the cores that the process may use", |it| {
        it.pipelines.first().map(|pipeline| pipeline.status.engine.cpu)
    });
}

fn state(all: &Catalogue) {
    all.pipeline("weir_host_plugin_info", "1 for each plugin that runs", |it| {
        it.status.plugins.iter().map(plugin_info).collect::<Vec<_>>()
    });
    all.pipeline("weir_host_partitions", "Partitions of the source topics", |it| it.status.engine.partitions);
    all.pipeline("weir_host_level", "The level that policies see, from 0 to 3", |it| {
        it.status.engine.level as u64
    });
    all.pipeline("weir_host_paused", "1 while paused", |it| it.status.paused);
    all.pipeline("weir_host_degraded", "1 in degraded mode", |it| it.status.engine.mode == Mode::Degraded);
    all.pipeline("weir_host_breaker_open", "1 while only probes run", |it| {
        it.status.engine.breaker == BreakerState::Open
    });
    all.pipeline("weir_host_backlog_strategy", "1 for the strategy in force", |it| {
        it.status.engine.backlog.strategy.map(|strategy| by("strategy", strategy, true))
    });
    all.pipeline("weir_host_failed_commits", "Commits that have failed in a row", |it| {
        u64::from(it.report.figures.failed_commits)
    });
    all.pipeline("weir_host_problems", "How many problems the status lists", |it| {
        it.status.problems.len() + usize::from(it.status.desired_problem.is_some())
    });
    all.pipeline("weir_host_driver_silence_seconds", "Since the driver last turned", |it| {
        it.report.updated_at.map(|at| at.elapsed())
    });
}

fn window(all: &Catalogue) {
    all.pipeline("weir_host_lag_messages", "Unfinished messages; absent while that is unknown", |it| {
        it.report.figures.knows_lag().then_some(it.status.engine.lag)
    });
    all.pipeline("weir_host_fresh_lag_messages", "Of the lag, what came after a fresh-first cut", |it| {
        it.status.engine.backlog.fresh_lag
    });
    all.pipeline("weir_host_parked_messages", "Of the lag, what is parked", |it| it.status.engine.parked);
    all.pipeline("weir_host_deferred_messages", "Messages that wait in deferral topics", |it| {
        it.status.engine.deferred
    });
    all.pipeline("weir_host_oldest_age_seconds", "The age of the oldest unfinished message", |it| {
        it.report.status.oldest_age
    });
    all.pipeline("weir_host_window_messages", "Messages in memory", |it| it.report.status.window.messages);
    all.pipeline("weir_host_window_bytes", "The size of the messages in memory", |it| {
        it.report.status.window.bytes
    });
    all.pipeline("weir_host_window_use_ratio", "The share of the window in use", |it| {
        it.report.figures.window_use
    });
    all.pipeline("weir_host_blocked_messages", "Messages behind another of their lane", |it| {
        it.report.figures.blocked
    });
    all.pipeline("weir_host_failing_messages", "Messages that have failed and are not finished", |it| {
        it.report.figures.failing
    });
    all.pipeline("weir_host_waiting_messages", "Messages that wait for a retry or a due time", |it| {
        it.status.engine.waiting
    });
    all.pipeline(
        "weir_host_hot_lane_messages",
        "Messages of a lane that fills most of its partition",
        |it| it.report.figures.hot_lane.as_ref().map_or(0, |lane| lane.messages),
    );
    all.pipeline(
        "weir_host_stuck_seconds",
        "How long one failing or hanging message has pinned a commit",
        |it| it.report.figures.blocker.as_ref().map(|blocker| blocker.duration).unwrap_or_default(),
    );
}

fn calls(all: &Catalogue) {
    all.pipeline("weir_host_running_calls", "Calls that hold a slot", |it| it.status.engine.running);
    all.pipeline("weir_host_limit_calls", "The most calls at once, as the limiter has it", |it| {
        it.status.engine.limit
    });
    all.pipeline("weir_host_ceiling_calls", "The concurrency in force", |it| it.status.concurrency);
    all.pipeline(
        "weir_host_rate_limit",
        "The messages a second that this host allows its whole group",
        |it| it.status.engine.rate_limit,
    );
    all.pipeline("weir_host_limited_by", "1 for what keeps ready messages from running", |it| {
        by("limit", spelling(it.status.engine.limited_by), true)
    });
    all.pipeline("weir_host_queueing_ratio", "The share of the time in which ready messages wait", |it| {
        it.report.figures.calls.queueing
    });
    all.pipeline("weir_host_handler_latency_seconds", "The time of a recent call", |it| {
        it.report.figures.calls.handler
    });
    all.pipeline("weir_host_downstream_latency_seconds", "The time of a recent call in HTTP and SQL", |it| {
        it.report.figures.calls.downstream
    });
    all.pipeline(
        "weir_host_usual_downstream_seconds",
        "The mean time of a call in HTTP and SQL, with no backlog",
        |it| it.report.figures.calls.usual_downstream_ms.map(|ms| ms / 1e3),
    );
    all.pipeline("weir_host_downstream_load_ratio", "By the configured query, or else the SQL pool", |it| {
        it.status.engine.downstream_load
    });
    all.pipeline("weir_host_sql_connections", "Connections in use, and the most allowed", |it| {
        it.status.engine.sql_pool.map(|pool| each("state", [("in_use", pool.in_use), ("max", pool.max)]))
    });
    all.pipeline("weir_host_sql_wait_seconds", "The mean wait for a connection", |it| {
        it.status.engine.sql_pool.map(|pool| pool.wait_ms / 1e3)
    });
}

fn partitions(all: &Catalogue) {
    all.partition("weir_partition_lag_messages", "Unfinished messages", |it| it.flow.lag);
    all.partition("weir_partition_oldest_age_seconds", "The age of the oldest unfinished message", |it| {
        it.flow.oldest_age
    });
    all.partition("weir_partition_catch_up_seconds", "Until its backlog is gone; absent if never", |it| {
        it.catch_up
    });
    all.partition("weir_partition_message_rate", "Messages a second at each stage", |it| stages(&it.flow));
    all.partition("weir_partition_handler_latency_seconds", "The time of a recent call", |it| it.handler);
    all.partition(
        "weir_partition_downstream_latency_seconds",
        "The time of a recent call in HTTP and SQL",
        |it| it.downstream,
    );
    all.partition("weir_partition_window_use_ratio", "How much of its share of the window is in use", |it| {
        it.window_use
    });
}

fn plugin_info(plugin: &PluginStatus) -> Labelled<bool> {
    let source = match &plugin.swap {
        None => "file",
        Some(swap) if swap.canary_percent.is_some() => "canary",
        Some(_) => "swap",
    };
    Labelled(
        vec![label("role", plugin.role.key()), label("digest", &plugin.digest), label("source", source)],
        true,
    )
}

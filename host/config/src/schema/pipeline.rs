//! The schema of one `[pipelines.NAME]` table.

use serde_json::Value;
use weir_core::Priority;

use super::kinds::*;
use crate::{MAX_CONCURRENCY, RATES, backlog::MAX_LAG};

pub fn pipeline() -> Value {
    let rate = any_of([number(*RATES.start(), *RATES.end()), text().with("const", "auto")]);
    let keep_latest = table([("field", "Collapse by key and this: header:NAME or json:/POINTER", text())]);
    table([
        ("topics", "The topics or queues to read", list_of(text())),
        ("handler", "The component that does the work", plugin()),
        ("settings", "Handed to the plugins as JSON", map_of(true.into())),
        ("group", "The consumer group. The pipeline's name unless set", text()),
        (
            "start",
            "Where a group with no commit begins",
            choice(&["earliest", "latest", "committed"]).or("earliest"),
        ),
        ("ordering", "What runs one at a time", choice(&["key", "partition", "none"]).or("key")),
        ("key_header", "The header that holds the ordering key. Not on Kafka", text()),
        ("tags", "Only messages with one of these tags. RocketMQ only", list_of(text())),
        ("concurrency", "The most calls at once", count(1, MAX_CONCURRENCY as u64).or(256)),
        ("timeout", "For one call", duration().or("30s")),
        ("memory", "For each instance of a plugin", size().or("64MiB")),
        ("memory_budget", "For all instances of the pipeline's plugins together", size().or("1GiB")),
        ("window", "The most that is held in memory", window()),
        (
            "commit_interval",
            "A crash repeats about this much finished work. 200ms on RocketMQ, 10ms on RabbitMQ",
            duration().or("300ms"),
        ),
        ("retry", "What follows a failure", retry()),
        ("batch", "Bulk calls", batch()),
        ("idempotency", "Skips a message whose id was handled before", idempotency()),
        ("allow", "All that the plugins may reach", allow()),
        ("side_topics", "The names of the group's own topics", side_topics()),
        ("rate", "The most messages a second over the whole group, or \"auto\"", rate),
        ("rate_interval", "How often an automatic rate is adjusted", duration().or("30s")),
        ("adaptive", "Look for the downstream's limit beneath `concurrency`", flag(true)),
        ("downstream_load", "A Prometheus query for the downstream's load, from 0 to 1", text()),
        ("max_reject_share", "Pause when more than this share is rejected", number(0.0, 0.99)),
        ("policy", "The component that decides what to shed", plugin()),
        ("degraded_handler", "A cheaper handler, for a time of pressure", plugin()),
        ("priority", "Which messages matter. All are critical unless set", priority()),
        ("sla", "How old a message may get", duration().or("5m")),
        (
            "keep_latest",
            "A waiting message yields to a newer one of its key",
            any_of([flag(false), keep_latest]),
        ),
        ("deferred", "Messages that a policy put aside", deferred()),
        ("playbook", "Pressure levels and advice on scaling", playbook()),
        ("backlog", "Gives up order while the lag is huge. Needs allow.reorder", backlog()),
    ])
    .requiring(&["topics", "handler"])
}

/// A path or a URL, alone or in a table.
fn plugin() -> Value {
    let source = table([
        ("path", "The component's file. Give this or `url`", text()),
        ("url", "Where to fetch it", secret()),
        ("sha256", "The digest that it must have", text()),
        ("ca", "Certificates to trust for `url`: a path, or PEM", secret()),
    ]);
    any_of([text(), source])
}

fn window() -> Value {
    table([
        (
            "messages",
            "In messages, the client's prefetch included. 10000 on RabbitMQ",
            count(1, 100_000_000).or(100_000),
        ),
        ("bytes", "In bytes", size().or("128MiB")),
    ])
}

fn retry() -> Value {
    table([
        ("attempts", "The first one included", count(1, 1_000_000).or(5)),
        ("backoff", "The first delay, which then grows", duration().or("200ms")),
        ("max_backoff", "The longest delay", duration().or("30s")),
        (
            "patience",
            "How long a lone failing message waits for another to succeed before its last attempt counts anyway",
            duration().or("5m"),
        ),
        ("exhausted", "What follows the last attempt", choice(&["dead-letter", "hold"]).or("dead-letter")),
        ("topics", "Rising delays, each a topic. Needs allow.reorder", list_of(duration())),
    ])
}

fn batch() -> Value {
    table([
        ("max", "The most messages in a call", count(1, 10_000)),
        ("linger", "How long a batch waits to fill", duration().or("50ms")),
    ])
    .requiring(&["max"])
}

fn idempotency() -> Value {
    table([
        ("id", "header:NAME, json:/POINTER, position or key", text()),
        (
            "keep",
            "How long an id is remembered. Unless set, as long as the topics can hand a message back: 7 to 90 days",
            duration(),
        ),
    ])
}

fn allow() -> Value {
    let http = table([
        ("url", "Scheme, host, port and a path prefix", secret()),
        ("headers", "Added to each request, unseen by the plugin", map_of(secret())),
        ("ca", "Certificates to trust: a path, or PEM", secret()),
        ("certificate", "A client certificate: a path, or PEM", secret()),
        ("key", "Its unencrypted key: a path, or PEM", secret()),
    ]);
    let sql = table([
        ("url", "A postgres:// or mysql:// URL", secret()),
        ("read_only", "The plugin may only query", flag(false)),
        ("pool_min", "The limit on connections at the start", count(1, 10_000).or(20)),
        ("pool_max", "The most connections. Unless set, a share of the server, up to 100", count(1, 10_000)),
        ("warm_up", "The time in which the limit rises to pool_max", duration().or("30s")),
    ]);
    let url_or = |grant: Value| any_of([text(), reference(), grant.requiring(&["url"])]);
    table([
        ("http", "The addresses that it may call", list_of(url_or(http))),
        ("max_response", "The largest HTTP response body", size().or("4MiB")),
        ("publish", "The topics that it may write", list_of(text())),
        ("sql", "The database that it may use", url_or(sql)),
        ("kv", "The pipeline's key-value space in the store", flag(false)),
        ("reorder", "Accepts that messages of one key overtake each other", flag(false)),
    ])
}

fn side_topics() -> Value {
    table([
        ("prefix", "Begins each name. The group unless set", text()),
        ("dead_letters", "PREFIX.dlq unless set", text()),
        ("replay", "PREFIX.replay unless set", text()),
        ("keep_dead_letters", "The retention of a new dead-letter topic. For ever unless set", duration()),
    ])
}

fn priority() -> Value {
    let class = || choice(&Priority::ALL.map(Priority::name));
    table([
        ("from", "header:NAME, json:/POINTER or key", text()),
        ("default", "For a value that is missing or unknown", class().or("critical")),
        ("map", "Your own values and their classes. One that ends in * is a prefix", map_of(class())),
    ])
    .requiring(&["from"])
}

fn deferred() -> Value {
    table([
        ("return", "Whether they come back by themselves", choice(&["auto", "manual"]).or("auto")),
        ("max_age", "An older one is dropped", duration()),
    ])
}

fn playbook() -> Value {
    let cool_down = table([
        ("yellow", "For yellow", duration().or("10m")),
        ("orange", "For orange", duration().or("5m")),
    ]);
    table([
        ("interval", "Between checks of the level", duration().or("10s")),
        ("average", "Of the moving average", duration().or("5m")),
        ("cool_down", "How long a level outlasts its last sign", cool_down),
        (
            "scale_down",
            "From green until the advice is back at the usual number of hosts",
            duration().or("5m"),
        ),
        ("min_lag", "A smaller lag is no backlog", count(1, 1_000_000_000).or(100)),
        ("max_step", "The most hosts advised beyond those that run", count(1, 1000).or(4)),
        (
            "add_partitions_up_to",
            "Lets Weir add partitions, up to this many. That moves keys",
            count(1, 10_000),
        ),
    ])
}

fn backlog() -> Value {
    table([
        ("strategy", "How to get through it", choice(&["fresh-first", "unordered"]).or("fresh-first")),
        ("on_at", "The group's lag at which it starts", count(1, MAX_LAG)),
        ("off_at", "The lag at which it ends. A fiftieth of on_at unless set", count(0, MAX_LAG)),
    ])
    .requiring(&["on_at"])
}

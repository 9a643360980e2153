//! One `[pipelines.NAME]` table, with its defaults filled in.

use std::{collections::BTreeMap, time::Duration};

use weir_brokers::{Ability, BrokerKind, Start};
use weir_core::{FairRule, Filter, PriorityRule, Room, side::SideTopic};
use weir_engine::{
    FlowRules, KeepLatest, Ordering, RetrySettings, backlog::Thresholds, control::MAX_CONCURRENCY,
};

use crate::{
    allow::{Allow, allow},
    backlog::backlog,
    broker::{kind_for, needing, or_by_broker, require},
    degradation::{Deferred, deferred, keep_latest, priority},
    error::Result,
    fair::fair,
    flow::{Flow, Rate, rate},
    idempotency::{Idempotency, idempotency_keys},
    node::Node,
    playbook::{Playbook, playbook},
    plugin::Source,
    prometheus::query,
    reader::{Reader, list_of, table},
    retry::retry,
    selection::{TopicPattern, filter, topic_pattern},
    settings::{Settings, settings},
    source::source,
    topics::{SideTopics, side_topic_keys, topic_list},
    units::{DAY, GIB, HOUR, KIB, MIB, MILLISECOND, MINUTE, SECOND, duration_name},
    values::{choice, count, duration, flag, number, size, text},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub name: String,
    pub group: String,
    pub broker: BrokerKind,
    /// Empty under a pattern, until the broker has been asked.
    pub topics: Vec<String>,
    pub topic_pattern: Option<TopicPattern>,
    /// There is a schema registry, and this pipeline uses it.
    pub decodes: bool,
    pub filter: Option<Filter>,
    pub tags: Vec<String>,
    pub handler: Source,
    pub degraded_handler: Option<Source>,
    pub policy: Option<Source>,
    pub priority: Option<PriorityRule>,
    pub fair: Option<FairRule>,
    pub sla: Duration,
    pub rate: Option<f64>,
    pub flow: Flow,
    pub keep_latest: Option<KeepLatest>,
    pub deferred: Deferred,
    pub playbook: Playbook,
    pub backlog: Option<Thresholds>,
    pub settings: Settings,
    pub start: Start,
    pub ordering: Ordering,
    pub key_header: Option<String>,
    pub concurrency: usize,
    pub timeout: Duration,
    /// Bytes for each instance of the plugin.
    pub memory: usize,
    /// Bytes for all instances of all its plugins.
    pub memory_budget: usize,
    /// The client's prefetch is part of it.
    pub window: Room,
    pub commit_interval: Duration,
    pub retry: RetrySettings,
    pub batch: Option<Batch>,
    pub idempotency: Option<Idempotency>,
    pub allow: Allow,
    /// `None` keeps them for ever.
    pub dead_letters_keep: Option<Duration>,
    pub(crate) side_topics: SideTopics,
    /// Where each key was set, by its dotted name. The empty name is the table itself.
    origins: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    pub max: usize,
    pub linger: Duration,
}

impl Pipeline {
    /// The place of a key such as `allow.http`, for a [`crate::ConfigError`] that is found later.
    pub fn key(&self, key: &str) -> String {
        let origin = self.origins.get(key).or(self.origins.get("")).map_or("", String::as_str);
        format!("{origin}: pipelines.{}.{key}", self.name)
    }

    /// Equal, wherever in the file it stands.
    pub fn same_as(&self, other: &Self) -> bool {
        *self == Self { origins: self.origins.clone(), ..other.clone() }
    }

    pub fn side_topic(&self, which: SideTopic) -> String {
        self.side_topics.name(which)
    }

    /// Recognises this pipeline's retry topics, also one that is no longer configured.
    pub fn retry_delay_of(&self, topic: &str) -> Option<Duration> {
        self.side_topics.retry_delay_of(topic)
    }
}

pub fn pipeline() -> Reader<Pipeline> {
    const ORDERINGS: [(&str, Ordering); 3] =
        [("key", Ordering::Key), ("partition", Ordering::Partition), ("none", Ordering::None)];
    table! {
        /// The names of the topics or queues to read.
        topics: topic_list().unless_set("required, or `topic_pattern`"),
        /// Reads every topic whose whole name matches, [as topics come and go](topics.md#following-a-pattern). Kafka only.
        topic_pattern: topic_pattern().optional(),
        /// Finishes the messages that are [not wanted](topics.md#filtering), without a call.
        filter: filter().optional().unless_set("off"),
        /// Whether a `schema_registry` decodes what this pipeline reads, and encodes what it publishes.
        decode: flag().or(true),
        /// The [WebAssembly component](plugins.md#from-a-file-or-a-url) or [built-in plugin](samples.md) that does the work.
        handler: source().required("\"builtin:push\""),
        /// The consumer group. No two pipelines share one. On Kafka, side topics are read in a second group,
        /// [`<group>.side`](kafka.md#groups). On RocketMQ, use up to 90 letters, digits, `_`, `-`, `%`
        /// and `|`.
        group: text().optional().unless_set("the pipeline's name"),
        /// The plugin receives this table as JSON. A value may be a [secret](#secrets).
        settings: settings(),
        /// Where a group begins if it has never committed. With `committed`, Weir then refuses to start.
        start: start().or("earliest"),
        /// Messages with the same `key`, or in the same `partition`, run one at a time. Messages without a
        /// key have no key order.
        ordering: choice(&ORDERINGS).or("key"),
        /// The header that holds the ordering key. A message without it keeps the broker's key. Not on Kafka.
        key_header: needing(Ability::KeyFromHeader, text()).optional(),
        /// Reads only the messages that have one of these tags. RocketMQ only.
        tags: needing(Ability::FilterByTag, tags()).unless_set("all"),
        /// The most calls that run at once.
        concurrency: count(1..=MAX_CONCURRENCY).or(256),
        /// The longest that one call may take.
        timeout: duration(MILLISECOND..=DAY).or("30s"),
        /// The memory of each instance of a plugin. The calls of an async handler share instances.
        memory: size(MIB..=4 * GIB).or("64MiB"),
        /// The memory that [all instances together](plugin-limits.md#the-memory-budget) may really use.
        memory_budget: size(MIB..=1024 * GIB).or("1GiB"),
        /// The most that Weir holds in memory. The rest of a backlog stays in the broker.
        window: window(),
        /// How often progress is committed. After a crash, about this much finished work runs again.
        commit_interval: or_by_broker(duration(MILLISECOND..=HOUR), |broker| {
            duration_name(broker.usual_commit_interval()).into()
        }),
        /// What follows a failure.
        retry: retry(),
        /// Calls the handler with several messages at once, for bulk requests.
        batch: batch().optional().unless_set("off"),
        /// Skips a message whose id was handled before.
        idempotency: idempotency_keys(),
        /// All that the plugins may reach.
        allow: allow(),
        /// The topics that Weir keeps for this pipeline.
        side_topics: side_topic_keys(),
        /// The plugin that decides what to shed or defer under pressure.
        policy: source().unlisted().takes("as `handler`").optional(),
        /// A cheaper handler for a time of pressure. It may run `concurrency` calls of its own.
        degraded_handler: source().unlisted().takes("as `handler`").optional(),
        /// How old a message may get.
        sla: duration(SECOND..=30 * DAY).or("5m"),
        /// Gives each message a class, which says how much it matters.
        priority: priority().optional().unless_set("all are critical"),
        /// Has [tenants take turns](parking.md#fair-shares), and parks a flood so that the others are reached.
        fair: fair().optional().unless_set("off"),
        /// Drops a waiting message when a newer one with the same key arrives, unless it is critical.
        keep_latest: keep_latest().or(false),
        /// Messages that a policy put aside.
        deferred: deferred(),
        /// Starts a [backlog strategy](backlog.md) when the lag is very large. Needs `allow.reorder`.
        backlog: backlog().optional().unless_set("off"),
        /// The most messages a second that the handler gets, over the whole group.
        rate: rate().optional(),
        /// How often `rate = "auto"` is adjusted. Refused with any other `rate`.
        rate_interval: duration(SECOND..=HOUR).or("30s"),
        /// Runs fewer than `concurrency` calls at once when the downstream cannot take that many.
        adaptive: flag().or(true),
        /// A Prometheus query that gives the downstream's load, from 0 to 1. Needs `prometheus.url`.
        downstream_load: query("add a [prometheus] table with its `url`"),
        /// Pauses the pipeline when more than this share of the last 100 messages is rejected.
        max_reject_share: number("a share", 0.0..=0.99).optional(),
        /// Pressure levels and advice on scaling.
        playbook: playbook(),
        => |node| {
            let (name, broker) = (checked_name(node)?, kind_for(node)?);
            let group = checked_group(group.unwrap_or_else(|| name.clone()), &node.get("group"))?;
            check_sources(node, &topics)?;
            check_reorder(node, &allow, &retry)?;
            let has_registry = Node::root(node.document).get("schema_registry").get("url").is_set();
            let (is_auto, interval) = (rate == Some(Rate::Auto), node.get("rate_interval"));
            if interval.is_set() && !is_auto {
                return Err(interval.error("has no effect; set rate = \"auto\", or remove it"));
            }
            let rules = FlowRules { adaptive, auto_rate: is_auto.then_some(rate_interval), max_reject_share };
            Ok(Pipeline {
                decodes: decode && has_registry,
                rate: rate.and_then(Rate::fixed),
                flow: Flow { rules, downstream_load },
                idempotency: idempotency.resolve(allow.writes_sql(), &node.get("idempotency"))?,
                dead_letters_keep: side_topics.keep_dead_letters,
                side_topics: SideTopics::new(side_topics, &group, &node.get("side_topics"))?,
                origins: origins(node)?,
                name, group, broker, topics, topic_pattern, filter, tags, handler, degraded_handler, policy, priority, fair, sla,
                keep_latest, deferred, playbook, backlog, settings, start, ordering, key_header, concurrency,
                timeout, memory, memory_budget, window, commit_interval, retry, batch, allow,
            })
        }
    }
}

fn origins(node: &Node) -> Result<BTreeMap<String, String>> {
    let mut origins = BTreeMap::from([(String::new(), node.origin())]);
    for (prefix, table) in [("", node), ("allow.", &node.get("allow"))] {
        origins.extend(table.entries()?.iter().map(|key| (format!("{prefix}{}", key.name()), key.origin())));
    }
    Ok(origins)
}

/// A pipeline's name goes into URLs and files, and stays when the broker changes.
fn checked_name(node: &Node) -> Result<String> {
    let naming = BrokerKind::default().naming();
    if !naming.allows(node.name(), naming.most_prefix_chars) {
        let (most, rule) = (naming.most_prefix_chars, naming.rule());
        return Err(node.error(format!("cannot name a pipeline; use up to {most} {rule}")));
    }
    Ok(node.name().to_owned())
}

fn checked_group(group: String, node: &Node) -> Result<String> {
    let broker = kind_for(node)?;
    let naming = broker.naming();
    if naming.binds_groups && !naming.allows(&group, naming.most_prefix_chars) {
        let (most, rule) = (naming.most_prefix_chars, naming.rule());
        return Err(
            node.error(format!("{group:?} cannot name a group; on {broker}, use up to {most} {rule}"))
        );
    }
    if group.len() > 255 || group.contains(char::is_control) {
        return Err(node.error("cannot name a group; use up to 255 bytes, and no control characters"));
    }
    Ok(group)
}

fn check_reorder(node: &Node, allow: &Allow, retry: &RetrySettings) -> Result<()> {
    let refusal = |key: Node, overtaken| {
        let fix = "set allow.reorder = true to accept that";
        key.error(format!("lets later messages of a key overtake {overtaken}; {fix}"))
    };
    if !allow.reorder && !retry.topics.is_empty() {
        return Err(refusal(node.get("retry").get("topics"), "a failed one"));
    }
    if !allow.reorder && node.get("backlog").is_set() {
        return Err(refusal(node.get("backlog"), "earlier ones"));
    }
    Ok(())
}

fn check_sources(node: &Node, topics: &[String]) -> Result<()> {
    match node.get("topic_pattern").is_set() {
        true if node.get("topics").is_set() => {
            Err(node.get("topic_pattern").error("cannot go with `topics`; remove one"))
        }
        false if topics.is_empty() => Err(node.get("topics").missing("[\"orders\"]")),
        _ => Ok(()),
    }
}

fn start() -> Reader<Start> {
    let starts = [("earliest", Start::Earliest), ("latest", Start::Latest), ("committed", Start::Committed)];
    choice(&starts).then(|start, node| {
        if start != Start::Earliest {
            require(Ability::KeepLog, node, "remove this, and purge the queue to skip its backlog")?;
        }
        Ok(start)
    })
}

/// A list, or text with `||` between the tags, as RocketMQ's own clients take them. `*` is all.
fn tags() -> Reader<Vec<String>> {
    let item = text().then(|text, node| {
        let tags: Vec<_> = text.split("||").map(|tag| tag.trim().to_owned()).collect();
        let is_wrong =
            |tag: &&String| tag.is_empty() || tag.contains(['|', ',']) || tag.contains(char::is_control);
        if let Some(tag) = tags.iter().find(is_wrong) {
            return Err(
                node.error(format!("{tag:?} cannot be a tag; list them, as in [\"paid\", \"refunded\"]"))
            );
        }
        Ok(tags)
    });
    let tags = list_of(item).map(|items| items.concat());
    tags.map(|tags| if tags.iter().any(|tag| tag == "*") { Vec::new() } else { tags })
}

fn window() -> Reader<Room> {
    table! {
        /// The most messages that Weir holds in memory, including those that the client has fetched ahead.
        messages: or_by_broker(count(1..=100_000_000), |broker| broker.usual_window_messages().into()),
        /// The same limit in bytes. A record that is larger than this is still let in, alone.
        bytes: size(64 * KIB..=64 * GIB).or("128MiB"),
        => |_| Ok(Room { messages, bytes })
    }
}

fn batch() -> Reader<Batch> {
    table! {
        /// The most messages in one call.
        max: count(1..=10_000).required("500"),
        /// How long a batch waits to fill.
        linger: duration(Duration::ZERO..=MINUTE).or("50ms"),
        => |_| Ok(Batch { max, linger })
    }
}

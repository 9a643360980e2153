//! One `[pipelines.NAME]` table, with its defaults filled in.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde_json::Value;
use weir_brokers::{Ability, BrokerKind, Start};
use weir_core::{Field, IdSource, MESSAGE_ID_HEADER, PriorityRule, Room, side::SideTopic};
use weir_engine::{Exhausted, KeepLatest, Ordering, RetrySettings};

use super::{
    Allow,
    broker::require,
    degradation::{self, Deferred},
    flow::{self, Flow},
    node::{Node, Result},
    source::source,
    topics::{SideTopics, topic_list},
    units::{DAY, GIB, HOUR, KIB, MIB, MILLISECOND, MINUTE, SECOND, duration_name},
};
use crate::plugin::Source;

pub(super) const KEYS: [&str; 32] = [
    "topics",
    "handler",
    "group",
    "settings",
    "start",
    "ordering",
    "key_header",
    "tags",
    "concurrency",
    "timeout",
    "memory",
    "memory_budget",
    "window",
    "commit_interval",
    "retry",
    "batch",
    "idempotency",
    "allow",
    "side_topics",
    "degraded_handler",
    "policy",
    "priority",
    "sla",
    "rate",
    "rate_interval",
    "adaptive",
    "downstream_load",
    "max_reject_share",
    "keep_latest",
    "deferred",
    "playbook",
    "backlog",
];
pub const MAX_CONCURRENCY: usize = 10_000;
/// In messages a second.
pub const RATES: RangeInclusive<f64> = 0.001..=1e9;
const MAX_KEEP: Duration = DAY.saturating_mul(3650);

#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub name: String,
    pub group: String,
    pub broker: BrokerKind,
    pub topics: Vec<String>,
    pub tags: Vec<String>,
    pub handler: Source,
    pub degraded_handler: Option<Source>,
    pub policy: Option<Source>,
    pub priority: Option<PriorityRule>,
    pub sla: Duration,
    pub rate: Option<f64>,
    pub flow: Flow,
    pub keep_latest: Option<KeepLatest>,
    pub deferred: Deferred,
    pub playbook: super::Playbook,
    pub backlog: Option<weir_engine::backlog::Thresholds>,
    /// Always an object.
    pub settings: Value,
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
    pub(super) side_topics: SideTopics,
    /// Where each key was set, by its dotted name. The empty name is the table itself.
    origins: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    pub max: usize,
    pub linger: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Idempotency {
    pub id: IdSource,
    /// If not set, as long as the topics can hand a message back.
    pub keep: Option<Duration>,
}

impl Pipeline {
    /// The place of a key such as `allow.http`, for a [`ConfigError`](super::ConfigError) that is found later.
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

    pub(super) fn read(name: &str, node: &Node, broker: BrokerKind) -> Result<Self> {
        const STARTS: [(&str, Start); 3] =
            [("earliest", Start::Earliest), ("latest", Start::Latest), ("committed", Start::Committed)];
        const ORDERINGS: [(&str, Ordering); 3] =
            [("key", Ordering::Key), ("partition", Ordering::Partition), ("none", Ordering::None)];

        // A pipeline's name goes into URLs and files, and stays when the broker changes.
        let naming = BrokerKind::default().naming();
        if !naming.allows(name, naming.most_prefix_chars) {
            let (most, rule) = (naming.most_prefix_chars, naming.rule());
            return Err(node.error(format!("cannot name a pipeline; use up to {most} {rule}")));
        }
        node.only(&KEYS)?;
        let topics = topic_list(&node.get("topics"), broker)?;
        if topics.is_empty() {
            return Err(node.get("topics").missing("[\"orders\"]"));
        }
        let group = group(&node.get("group"), name, broker)?;
        let allow = Allow::read(&node.get("allow"), broker)?;
        let start = node.get("start").choice(&STARTS)?.unwrap_or_default();
        check_abilities(node, start, broker)?;
        let side_topics = node.get("side_topics");
        Ok(Self {
            name: name.to_owned(),
            group: group.to_owned(),
            broker,
            topics,
            tags: tags(&node.get("tags"))?,
            settings: settings(&node.get("settings"))?,
            start,
            key_header: node.get("key_header").text()?.map(str::to_owned),
            ordering: node.get("ordering").choice(&ORDERINGS)?.unwrap_or(Ordering::Key),
            concurrency: node.get("concurrency").count(1..=MAX_CONCURRENCY)?.unwrap_or(256),
            timeout: node.get("timeout").duration(MILLISECOND..=DAY)?.unwrap_or(30 * SECOND),
            memory: node.get("memory").size(MIB..=4 * GIB)?.unwrap_or(64 * MIB),
            memory_budget: node.get("memory_budget").size(MIB..=1024 * GIB)?.unwrap_or(GIB),
            window: window(&node.get("window"), broker)?,
            commit_interval: node
                .get("commit_interval")
                .duration(MILLISECOND..=HOUR)?
                .unwrap_or(broker.usual_commit_interval()),
            retry: retry(&node.get("retry"), &allow)?,
            batch: batch(&node.get("batch"))?,
            idempotency: idempotency(&node.get("idempotency"), &allow, broker)?,
            backlog: super::backlog::thresholds(&node.get("backlog"), &allow, broker)?,
            allow,
            side_topics: SideTopics::read(&side_topics, group, broker)?,
            dead_letters_keep: side_topics.get("keep_dead_letters").duration(MINUTE..=MAX_KEEP)?,
            priority: degradation::priority(&node.get("priority"))?,
            sla: node.get("sla").duration(SECOND..=30 * DAY)?.unwrap_or(5 * MINUTE),
            rate: flow::fixed_rate(&node.get("rate"))?,
            flow: Flow::read(node)?,
            keep_latest: degradation::keep_latest(&node.get("keep_latest"))?,
            deferred: degradation::deferred(&node.get("deferred"))?,
            playbook: super::playbook::playbook(&node.get("playbook"))?,
            handler: source(&node.get("handler"))?
                .ok_or_else(|| node.get("handler").missing("\"plugins/webhook.wasm\""))?,
            degraded_handler: source(&node.get("degraded_handler"))?,
            policy: source(&node.get("policy"))?,
            origins: origins(node)?,
        })
    }
}

fn origins(node: &Node) -> Result<BTreeMap<String, String>> {
    let mut origins = BTreeMap::from([(String::new(), node.origin())]);
    for (prefix, table) in [("", node), ("allow.", &node.get("allow"))] {
        origins
            .extend(table.entries()?.iter().map(|(key, value)| (format!("{prefix}{key}"), value.origin())));
    }
    Ok(origins)
}

fn check_abilities(node: &Node, start: Start, broker: BrokerKind) -> Result<()> {
    if start != Start::Earliest {
        require(
            broker,
            Ability::KeepLog,
            &node.get("start"),
            "remove this, and purge the queue to skip its backlog",
        )?;
    }
    let needs = [
        (Ability::KeyFromHeader, node.get("key_header")),
        (Ability::FilterByTag, node.get("tags")),
        (Ability::AddPartitions, node.get("playbook").get("add_partitions_up_to")),
    ];
    needs.iter().try_for_each(|(ability, node)| require(broker, *ability, node, "remove this setting"))
}

fn group<'a>(node: &Node<'a>, pipeline: &'a str, broker: BrokerKind) -> Result<&'a str> {
    let (group, naming) = (node.text()?.unwrap_or(pipeline), broker.naming());
    if naming.binds_groups && !naming.allows(group, naming.most_prefix_chars) {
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

/// A list, or text with `||` between the tags, as RocketMQ's own clients take them. `*` is all.
fn tags(node: &Node) -> Result<Vec<String>> {
    let mut tags = Vec::new();
    for item in node.items() {
        for tag in item.text()?.unwrap_or_default().split("||").map(str::trim) {
            if tag.is_empty() || tag.contains(['|', ',']) || tag.contains(char::is_control) {
                return Err(
                    item.error(format!("{tag:?} cannot be a tag; list them, as in [\"paid\", \"refunded\"]"))
                );
            }
            tags.push(tag.to_owned());
        }
    }
    Ok(if tags.iter().any(|tag| tag == "*") { Vec::new() } else { tags })
}

fn settings(node: &Node) -> Result<Value> {
    /// JSON has no dates, so a plugin gets TOML's as text.
    fn plain(value: &Value) -> Value {
        match value {
            Value::Object(table) => match table.get("$__toml_private_datetime") {
                Some(date) => date.clone(),
                None => table.iter().map(|(key, inner)| (key.as_str(), plain(inner))).collect(),
            },
            Value::Array(items) => items.iter().map(plain).collect(),
            other => other.clone(),
        }
    }
    let entries = node.entries()?.into_iter();
    Ok(entries.filter_map(|(key, setting)| Some((key, plain(setting.value?)))).collect())
}

fn window(node: &Node, broker: BrokerKind) -> Result<Room> {
    node.only(&["messages", "bytes"])?;
    Ok(Room {
        messages: node.get("messages").count(1..=100_000_000)?.unwrap_or(broker.usual_window_messages()),
        bytes: node.get("bytes").size(64 * KIB..=64 * GIB)?.unwrap_or(128 * MIB),
    })
}

fn retry(node: &Node, allow: &Allow) -> Result<RetrySettings> {
    const ENDINGS: [(&str, Exhausted); 2] =
        [("dead-letter", Exhausted::DeadLetter), ("hold", Exhausted::Hold)];
    node.only(&["attempts", "backoff", "max_backoff", "patience", "exhausted", "topics"])?;
    let backoff = node.get("backoff").duration(MILLISECOND..=DAY)?;
    let max_backoff = node.get("max_backoff").duration(MILLISECOND..=DAY)?;
    // A default yields to the value that the user did set.
    let backoff = backoff.unwrap_or((200 * MILLISECOND).min(max_backoff.unwrap_or(DAY)));
    let max_backoff = max_backoff.unwrap_or(backoff.max(30 * SECOND));
    if max_backoff < backoff {
        let problem = format!("is below backoff ({}); raise it, or lower that", duration_name(backoff));
        return Err(node.get("max_backoff").error(problem));
    }
    Ok(RetrySettings {
        attempts: node.get("attempts").count(1..=1_000_000)?.unwrap_or(5),
        backoff,
        max_backoff,
        patience: node.get("patience").duration(Duration::ZERO..=30 * DAY)?.unwrap_or(5 * MINUTE),
        exhausted: node.get("exhausted").choice(&ENDINGS)?.unwrap_or(Exhausted::DeadLetter),
        topics: retry_topics(&node.get("topics"), allow)?,
    })
}

fn retry_topics(node: &Node, allow: &Allow) -> Result<Vec<Duration>> {
    const MAX_TOPICS: usize = 16;
    let mut delays: Vec<Duration> = Vec::new();
    for item in node.items() {
        let Some(delay) = item.duration(MILLISECOND..=30 * DAY)? else { continue };
        if delay.subsec_nanos() % 1_000_000 != 0 {
            return Err(item.error("is finer than a topic's name can say; use whole milliseconds"));
        }
        if delays.last().is_some_and(|&last| last >= delay) {
            return Err(item.error("is no longer than the delay before it; list each once, shortest first"));
        }
        delays.push(delay);
    }
    if delays.len() > MAX_TOPICS {
        return Err(node.error(format!("has {} delays; use at most {MAX_TOPICS}", delays.len())));
    }
    if !delays.is_empty() && !allow.reorder {
        return Err(node.error(
            "lets later messages of a key overtake a failed one; set allow.reorder = true to accept that",
        ));
    }
    Ok(delays)
}

fn batch(node: &Node) -> Result<Option<Batch>> {
    if !node.is_set() {
        return Ok(None);
    }
    node.only(&["max", "linger"])?;
    Ok(Some(Batch {
        max: node.get("max").count(1..=10_000)?.ok_or_else(|| node.get("max").missing("500"))?,
        linger: node.get("linger").duration(Duration::ZERO..=MINUTE)?.unwrap_or(50 * MILLISECOND),
    }))
}

fn idempotency(node: &Node, allow: &Allow, broker: BrokerKind) -> Result<Option<Idempotency>> {
    node.only(&["id", "keep"])?;
    let source = node.get("id");
    let id = match source.text()? {
        Some(text) => text.parse().map_err(|problem: String| source.error(problem))?,
        None if allow.writes_sql() => IdSource::Position,
        None if node.is_set() => return Err(source.missing("\"header:message-id\"")),
        None => return Ok(None),
    };
    // Without a position, only the producer's id tells a redelivery, so a message must have one.
    let id = match id {
        IdSource::Position if !broker.can(Ability::KeepLog) => {
            IdSource::Field(Field::Header(MESSAGE_ID_HEADER.to_owned()))
        }
        id => id,
    };
    Ok(Some(Idempotency { id, keep: node.get("keep").duration(SECOND..=MAX_KEEP)? }))
}

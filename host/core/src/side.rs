//! Side topics, and the `weir-*` headers that a copy carries there.

mod smaller;

use std::{str::FromStr, time::Duration};

pub use smaller::{is_whole, omitted, smaller_copies};
use uuid::Uuid;

use crate::{
    Header, IdSource, MAX_DETAIL_BYTES, Message, MessageId, Namespace, Offset, Priority, PriorityRule,
    Publish, Reason, Record, reason::clip,
};

/// The most that Weir's headers add to a record.
pub const MAX_HEADER_BYTES: usize = 4096;

const ID: &str = "weir-id";
const LACKS_ID: &str = "weir-lacks-id";
const TOPIC: &str = "weir-topic";
const PARTITION: &str = "weir-partition";
const OFFSET: &str = "weir-offset";
const TIMESTAMP: &str = "weir-timestamp";
const ATTEMPTS: &str = "weir-attempts";
const REASON: &str = "weir-reason";
const REASON_CLASS: &str = "weir-reason-class";
const PLUGIN: &str = "weir-plugin";
const PLUGIN_NAME: &str = "weir-plugin-name";
const PRIORITY: &str = "weir-priority";
const FORCED: &str = "weir-forced";
const SPAN: &str = "weir-span";
const OMITTED: &str = "weir-omitted";
const NAMES: [&str; 15] = [
    ID,
    LACKS_ID,
    TOPIC,
    PARTITION,
    OFFSET,
    TIMESTAMP,
    ATTEMPTS,
    REASON,
    REASON_CLASS,
    PLUGIN,
    PLUGIN_NAME,
    PRIORITY,
    FORCED,
    SPAN,
    OMITTED,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SideTopic {
    DeadLetters,
    Replay,
    Retry(Duration),
    Deferred(Priority),
}

impl SideTopic {
    /// Whether the pipeline reads it. Dead letters wait for an operator.
    pub fn comes_back(self) -> bool {
        self != Self::DeadLetters
    }
}

/// Where a copy came from, and why it was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    pub id: MessageId,
    pub lacks_id: bool,
    pub topic: String,
    pub position: Option<(i32, Offset)>,
    pub timestamp_ms: i64,
    pub priority: Priority,
    pub attempts: u32,
    /// Its class is empty where the copy does not name one.
    pub reason: Reason,
    /// The digest of the plugin that ran or evaluated it last.
    pub plugin: String,
    /// That plugin's name, version and commit, if it carries them.
    pub plugin_name: Option<String>,
    /// As [`Message::forced`].
    pub forced: Option<Uuid>,
    /// The id of the span that made the copy, if its trace is recorded.
    pub span: Option<u64>,
}

impl Provenance {
    pub fn of(message: &Message, attempts: u32, reason: &Reason, plugin: &str) -> Self {
        Self {
            id: message.id,
            lacks_id: message.lacks_id,
            topic: message.topic.to_string(),
            position: message.position,
            timestamp_ms: message.timestamp_ms,
            priority: message.priority,
            attempts,
            reason: reason.clone(),
            plugin: plugin.to_owned(),
            plugin_name: None,
            forced: message.forced,
            span: None,
        }
    }

    /// For a record of a source topic that an operator wants to run again.
    pub fn of_source(
        ids: &Namespace,
        id_source: &IdSource,
        priority: Option<&PriorityRule>,
        partition: i32,
        record: &Record,
    ) -> Self {
        let (id, lacks_id) = id_source.identify(ids, partition, record);
        Self {
            id,
            lacks_id,
            topic: ids.topic.to_string(),
            position: Some((partition, record.offset)),
            timestamp_ms: record.timestamp_ms,
            priority: PriorityRule::classify(priority, record),
            attempts: 0,
            reason: Reason::plain("replayed"),
            plugin: String::new(),
            plugin_name: None,
            forced: None,
            span: None,
        }
    }

    /// Reads a copy's headers. They are to be trusted only on the group's own side topics.
    pub fn read(record: &Record) -> Option<Self> {
        fn parsed<T: FromStr>(record: &Record, name: &str) -> Option<T> {
            str::from_utf8(record.header(name)?).ok()?.parse().ok()
        }
        let text = |name| parsed::<String>(record, name).unwrap_or_default();
        Some(Self {
            id: parsed(record, ID)?,
            lacks_id: parsed(record, LACKS_ID).unwrap_or(false),
            topic: parsed(record, TOPIC)?,
            position: parsed(record, PARTITION).zip(parsed(record, OFFSET).map(Offset)),
            timestamp_ms: parsed(record, TIMESTAMP)?,
            priority: record.header(PRIORITY).and_then(Priority::from_name).unwrap_or_default(),
            attempts: parsed(record, ATTEMPTS).unwrap_or(0),
            reason: Reason::new(text(REASON_CLASS), text(REASON)),
            plugin: text(PLUGIN),
            plugin_name: parsed(record, PLUGIN_NAME),
            forced: parsed(record, FORCED),
            span: parsed(record, SPAN).and_then(|id: String| u64::from_str_radix(&id, 16).ok()),
        })
    }

    /// The record, byte for byte, with Weir's headers replaced by these.
    pub fn copy(&self, record: &Record, to_topic: &str) -> Publish {
        let mut headers: Vec<_> = record.headers.iter().filter(|header| !is_ours(header)).cloned().collect();
        let mut add = |name, value: &str| headers.push(Header::text(name, value));
        add(ID, &self.id.to_string());
        if self.lacks_id {
            add(LACKS_ID, "true");
        }
        add(TOPIC, &self.topic);
        if let Some((partition, offset)) = self.position {
            add(PARTITION, &partition.to_string());
            add(OFFSET, &offset.to_string());
        }
        add(TIMESTAMP, &self.timestamp_ms.to_string());
        add(PRIORITY, self.priority.name());
        add(ATTEMPTS, &self.attempts.to_string());
        add(REASON, self.reason.detail());
        add(REASON_CLASS, self.reason.class());
        add(PLUGIN, &self.plugin);
        if let Some(name) = &self.plugin_name {
            add(PLUGIN_NAME, name);
        }
        if let Some(log_id) = self.forced {
            add(FORCED, &log_id.to_string());
        }
        if let Some(span) = self.span {
            add(SPAN, &format!("{span:016x}"));
        }
        Publish {
            topic: to_topic.to_owned(),
            key: record.key.clone(),
            payload: record.payload.clone(),
            headers,
        }
    }
}

/// Whether Weir writes a header of this name on its copies.
pub fn is_ours(header: &Header) -> bool {
    NAMES.iter().any(|name| *header.name == *name.as_bytes())
}

pub fn clip_reason(reason: &str) -> &str {
    clip(reason, MAX_DETAIL_BYTES)
}

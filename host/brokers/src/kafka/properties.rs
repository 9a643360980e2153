//! Checks `broker.properties`. An error names a property, and never a value that may be a secret.

use std::collections::BTreeMap;

use rdkafka::{ClientConfig, error::KafkaError, types::RDKafkaConfRes};

use crate::BrokerError;

/// Properties that Weir sets itself, with librdkafka's aliases, and why.
const RESERVED: &[(&[&str], &str)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], "the addresses go in `broker.servers`"),
    (&["group.id"], "the group is the pipeline's name, or its `group`"),
    (
        &[
            "enable.auto.commit",
            "auto.commit.enable",
            "auto.commit.interval.ms",
            "enable.auto.offset.store",
            "offset.store.method",
        ],
        "Weir commits only what is finished, and anything else could lose messages",
    ),
    (&["auto.offset.reset"], "the pipeline's `start` says where a new group begins"),
    (&["isolation.level"], "Weir reads only committed records"),
    (&["enable.partition.eof"], "Weir needs to know where a log ends"),
    (
        &[
            "acks",
            "request.required.acks",
            "enable.idempotence",
            "enable.gapless.guarantee",
            "delivery.report.only.error",
        ],
        "a message is finished only when every in-sync replica has its copy, once and in order",
    ),
    (&["transactional.id"], "Weir names its own transactions"),
    (&["allow.auto.create.topics"], "a misspelt topic must not spring into being"),
    (
        &[
            "queued.min.messages",
            "queued.max.messages.kbytes",
            "fetch.max.bytes",
            "fetch.message.max.bytes",
            "max.partition.fetch.bytes",
            "queue.buffering.max.messages",
            "queue.buffering.max.kbytes",
        ],
        "Weir sizes the client's buffers, so that the pipeline's `window` bounds memory",
    ),
    (&["message.max.bytes"], "Weir takes records as large as the topic does"),
    (&["log.queue", "enabled_events", "statistics.interval.ms"], "Weir handles the client's events itself"),
];

/// Offered when a name is unknown.
const COMMON: &[&str] = &[
    "aws.region",
    "client.id",
    "client.rack",
    "compression.type",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "linger.ms",
    "max.poll.interval.ms",
    "message.timeout.ms",
    "partition.assignment.strategy",
    "receive.message.max.bytes",
    "sasl.mechanism",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "session.timeout.ms",
    "socket.timeout.ms",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
];

const SECRET_NAMES: [&str; 6] = ["password", "secret", "passphrase", "key.pem", "oauthbearer.config", "jaas"];

pub fn check(properties: &BTreeMap<String, String>) -> Result<(), BrokerError> {
    properties.iter().try_for_each(|(name, value)| match objection(name, value) {
        Some(objection) => {
            Err(BrokerError::Config(format!("broker.properties: `{}` {objection}", name.escape_debug())))
        }
        None => Ok(()),
    })
}

/// The values that must never be shown.
pub fn secrets(properties: &BTreeMap<String, String>) -> Vec<String> {
    properties
        .iter()
        .filter(|(name, value)| is_secret(name) && !value.is_empty())
        .map(|(_, value)| value.clone())
        .collect()
}

fn is_secret(name: &str) -> bool {
    SECRET_NAMES.iter().any(|part| name.contains(part))
}

fn objection(name: &str, value: &str) -> Option<String> {
    // librdkafka takes a topic's properties with this prefix too.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if let Some((_, why)) = RESERVED.iter().find(|(names, _)| names.contains(&bare)) {
        return Some(format!("cannot be set: {why}; remove it"));
    }
    Some(match ClientConfig::new().set(name, value).create_native_config().err()? {
        KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..) => match closest(name) {
            Some(known) => format!("is not a property of the Kafka client; did you mean `{known}`?"),
            None => {
                "is not a property of the Kafka client; remove it, or use librdkafka's name for it".to_owned()
            }
        },
        KafkaError::ClientConfig(_, why, ..) if !(is_secret(name) && why.contains(value)) => {
            format!("is refused: {why}")
        }
        _ => "has a value that the Kafka client does not take; correct it".to_owned(),
    })
}

fn closest(name: &str) -> Option<&'static str> {
    let scored = COMMON.iter().map(|known| (strsim::normalized_damerau_levenshtein(name, known), *known));
    scored.filter(|(score, _)| *score > 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

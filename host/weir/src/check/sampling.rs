//! Reads the newest records of a pipeline's topics, and says what the pipeline could not make of them.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use weir_brokers::{Ability, Broker, BrokerError};
use weir_config::Pipeline;
use weir_core::{Field, FormatError, IdSource, Namespace, Presence, Record, unframe};
use weir_formats::{Decoder, Registry};

const RECORDS: u64 = 50;
const TOPICS: usize = 50;
const TOPICS_AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn warnings(
    broker: &dyn Broker,
    registry: Option<&Registry>,
    config: &Pipeline,
    topics: &[String],
) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(registry) = registry.filter(|_| config.decodes) {
        for topic in topics.iter().take(1).chain(&config.allow.publish) {
            warnings.extend(
                registry.look_up_subjects(topic).await.err().map(|error| error.reason().detail().to_owned()),
            );
        }
        warnings.dedup();
    }
    // To look at a queue's messages would use up their deliveries.
    let topics = topics.iter().take(if config.broker.can(Ability::KeepLog) { TOPICS } else { 0 });
    let of_topic = async |topic: &String| match timeout(PATIENCE, newest(broker, topic)).await {
        Ok(Ok(records)) => examine(topic, records, registry, config).await,
        Ok(Err(error)) => vec![format!("{topic} was not sampled: {error}")],
        Err(_) => vec![format!("{topic} was not sampled: the broker gave no records in time")],
    };
    warnings.extend(stream::iter(topics).map(of_topic).buffered(TOPICS_AT_ONCE).concat().await);
    warnings
}

async fn newest(broker: &dyn Broker, topic: &str) -> Result<Vec<Record>, BrokerError> {
    let (mut browser, mut records) = (broker.glance(topic, RECORDS).await?.browser, Vec::new());
    while records.len() < RECORDS as usize
        && let Some((_, record)) = browser.next().await?
    {
        records.push(record);
    }
    Ok(records)
}

async fn examine(
    topic: &str,
    records: Vec<Record>,
    registry: Option<&Registry>,
    config: &Pipeline,
) -> Vec<String> {
    let (sampled, mut warnings) = (records.len(), Vec::new());
    let some = |count: usize| format!("{count} of the {sampled} newest records of {topic}");
    let framed =
        records.iter().filter(|record| record.payload.as_deref().and_then(unframe).is_some()).count();
    if registry.is_none() && framed > 0 {
        warnings.push(format!(
            "{} begin as a schema registry's do; add [schema_registry] to have them decoded",
            some(framed)
        ));
    }
    let (mut readable, mut failures) = (Vec::new(), Vec::new());
    let mut decoder = registry.filter(|_| config.decodes).map(Decoder::patient);
    for mut record in records {
        if let Some(decoder) = &mut decoder {
            match decoder.decode(topic, &record).await {
                Ok(decoded) => record.decoded = Some(decoded.into()),
                Err(error) => {
                    failures.push(error);
                    continue;
                }
            }
        }
        readable.push(record);
    }
    if let Some(error) = failures.last() {
        let why =
            if let FormatError::Misfit(reason) = error { reason.class() } else { error.reason().detail() };
        warnings.push(format!("{} cannot be decoded: {why}", some(failures.len())));
    }
    let had_payloads = has_payloads(&readable);
    let mut check = |key: &str, field: &Field, effect: &str, must_have_it: bool, records: &[Record]| {
        let presences = Vec::from_iter(records.iter().filter_map(|record| field.presence(record)));
        let count = |presence| presences.iter().filter(|it| **it == presence).count();
        let (unreadable, absent) = (count(Presence::Unreadable), count(Presence::Absent));
        if unreadable > 0 {
            warnings.push(format!("{key} cannot read {field} in {}, so they {effect}", some(unreadable)));
        }
        if absent > 0 && (must_have_it || absent == presences.len()) {
            warnings.push(format!("{key} finds no {field} in {}; names are case-sensitive", some(absent)));
        }
    };
    if let Some(filter) = &config.filter {
        if let Some(field) = &filter.from {
            check("filter", field, "all reach the handler", false, &readable);
        }
        readable.retain(|record| filter.wants(record));
    }
    if let Some(rule) = &config.priority {
        check("priority", &rule.from, "count as critical", false, &readable);
    }
    if let Some(rule) = &config.fair {
        check("fair", &rule.by, "count as one tenant", false, &readable);
    }
    for field in config.idempotency.iter().flat_map(|it| it.id.fields()) {
        check("idempotency.id", field, "become dead letters", true, &readable);
    }
    if let Some(field) = config.keep_latest.as_ref().and_then(|it| it.field.as_ref()) {
        check("keep_latest", field, "are all kept", false, &readable);
    }
    if config.filter.is_some() && has_payloads(&readable) != had_payloads {
        warnings.push(format!("filter wants none of the {sampled} newest records of {topic}"));
    }
    warnings.extend(
        config.idempotency.as_ref().into_iter().flat_map(|it| misleading_ids(topic, &it.id, &readable)),
    );
    warnings
}

fn has_payloads(records: &[Record]) -> bool {
    records.iter().any(|record| record.payload.is_some())
}

fn misleading_ids(topic: &str, source: &IdSource, records: &[Record]) -> impl Iterator<Item = String> {
    let (ids, mut keys) = (Namespace::new("", topic), HashMap::new());
    let (by_position, by_value): (Vec<_>, Vec<_>) = records.iter().partition(|it| source.is_position_for(it));
    let is_shared = by_value.iter().any(|record| {
        ids.by_source(source, 0, record)
            .is_some_and(|id| *keys.entry(id).or_insert(&record.key) != &record.key)
    });
    let shared = is_shared.then(|| {
        format!(
            "records of {topic} with different keys have the same {source}, so all but the first are skipped as \
             duplicates; if they are not, add \"key\" to idempotency.id"
        )
    });
    let tombstones = (*source != IdSource::Position && !by_position.is_empty()).then(|| {
        format!(
            "the tombstones of {topic} have no {source}, so one that is sent again runs again, while the changes \
             after it are skipped; if the handler deletes on them, set filter.tombstones = false"
        )
    });
    shared.into_iter().chain(tombstones)
}

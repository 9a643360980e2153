//! Describes and creates topics, and asks for the rights on them. Every call blocks.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    fault::{Code, Fault},
    logs,
    native::{Client, Right},
    policy::{self, Model, Request},
    settled,
};
use crate::{NewTopic, TopicInfo};

const MAX_VALIDATED: usize = 64;

/// Requests that have passed. A quota counts each, and may make an attempt time out; the next goes on from there.
#[derive(Default)]
pub struct Validated(Mutex<VecDeque<(String, Request)>>);

pub fn describe(admin: &Arc<Client>, name: &str) -> Result<Option<TopicInfo>, Fault> {
    let state = match logs::topic(admin, name) {
        Err(fault) if fault.is_missing_topic() => return Ok(None),
        state => state?,
    };
    let settings = settings(admin, name)?;
    Ok(Some(info(state.led.len() as u32, state.replication as u32, |name| settings.get(name))))
}

/// Empty where this client may not read them.
pub fn settings(admin: &Arc<Client>, name: &str) -> Result<HashMap<String, String>, Fault> {
    match admin.topic_settings(name) {
        Err(fault) if fault.is_silence() => Err(fault),
        settings => Ok(settings.unwrap_or_default()),
    }
}

fn info<'a>(partitions: u32, replication: u32, setting: impl Fn(&str) -> Option<&'a String>) -> TopicInfo {
    let number = |name: &str| setting(name)?.parse::<u64>().ok();
    TopicInfo {
        partitions,
        replication,
        min_insync_replicas: number(policy::MIN_INSYNC_REPLICAS).map(|count| count as u32),
        max_record_bytes: number(policy::MAX_MESSAGE_BYTES).map(|bytes| bytes as usize),
        retention: number(policy::RETENTION_MS).map(Duration::from_millis),
        retention_bytes: number(policy::RETENTION_BYTES),
        compacts: setting(policy::CLEANUP_POLICY).is_some_and(|cleanup| cleanup.contains("compact")),
        consumers: 0,
    }
}

/// `None` if it exists.
pub fn rehearse(
    admin: &Arc<Client>,
    topic: &NewTopic,
    validated: &Validated,
) -> Result<Option<TopicInfo>, Fault> {
    let Some(Request { partitions, replication, settings }) = request_for(admin, topic, validated)? else {
        return Ok(None);
    };
    // What is left to the broker is as on a topic that does not set it.
    let defaults = topic.beside.as_ref().and_then(|name| admin.topic_defaults(name).ok()).unwrap_or_default();
    let setting = |name: &str| settings.get(name).or(defaults.get(name));
    Ok(Some(info(partitions.cast_unsigned(), replication.cast_unsigned(), setting)))
}

pub fn create(admin: &Arc<Client>, topic: &NewTopic, validated: &Validated) -> Result<(), Fault> {
    // Asking first spares a user who may not create topics a refusal.
    if logs::topic(admin, &topic.name).is_err()
        && let Some(request) = request_for(admin, topic, validated)?
    {
        let created = admin.create_topic(&topic.name, &request, false);
        if !created.as_ref().is_err_and(Fault::is_silence) {
            validated.0.lock().retain(|(name, _)| *name != topic.name);
        }
        created.or_else(|fault| if fault.code == Code::TopicAlreadyExists { Ok(()) } else { Err(fault) })?;
    }
    settled(admin, &topic.name, |partitions| logs::spans(admin, partitions)).map(drop)
}

fn request_for(
    admin: &Arc<Client>,
    topic: &NewTopic,
    validated: &Validated,
) -> Result<Option<Request>, Fault> {
    let model = match &topic.beside {
        Some(name) => {
            Model { partitions: logs::topic(admin, name)?.led.len() as i32, settings: settings(admin, name)? }
        }
        None => Model::default(),
    };
    let validate = |request: &Request| {
        let entry = (topic.name.clone(), request.clone());
        if !validated.0.lock().contains(&entry) {
            admin.create_topic(&topic.name, request, true)?;
            let mut validated = validated.0.lock();
            validated.truncate(MAX_VALIDATED - 1);
            validated.push_front(entry);
        }
        Ok(())
    };
    match policy::best_allowed(topic, &model, validate) {
        Err(fault) if fault.code == Code::TopicAlreadyExists => Ok(None),
        request => request.map(Some),
    }
}

/// The rights that the broker says this client lacks, in words. It says nothing of a topic that is yet to be made.
pub fn missing_rights(
    admin: &Arc<Client>,
    reads: &[String],
    writes: &[String],
) -> Result<Vec<String>, Fault> {
    let mut missing = Vec::new();
    for (right, topics) in [(Right::Read, reads), (Right::Write, writes)] {
        let denied = admin.topics_denied(topics, right)?;
        missing.extend(denied.iter().map(|topic| format!("{right:?} on topic `{topic}`")));
    }
    Ok(missing)
}

//! The `[pipelines]` table, and the rules between pipelines.
//!
//! Weir trusts the headers on a side topic, so each belongs to one pipeline and no plugin may write to it.

use std::collections::BTreeMap;

use weir_brokers::Ability;
use weir_core::side::SideTopic;

use crate::{
    error::Result,
    node::Node,
    pipeline::{Pipeline, pipeline},
    reader::{Reader, map_of},
};

pub fn pipelines() -> Reader<BTreeMap<String, Pipeline>> {
    let mut all = map_of(pipeline()).unless_set("");
    all.shape.schema["minProperties"] = 1.into();
    all.map(BTreeMap::from_iter).then(|mut pipelines, node| {
        if pipelines.is_empty() {
            let problem =
                "there are none; add a table such as [pipelines.orders], with `topics` and `handler`";
            return Err(node.error(problem));
        }
        check_ownership(node, &pipelines)?;
        let side_topics = Vec::from_iter(pipelines.values().map(|it| it.side_topics.clone()));
        for Pipeline { topic_pattern, allow, .. } in pipelines.values_mut() {
            if let Some(pattern) = topic_pattern {
                (pattern.side_topics, pattern.published) = (side_topics.clone(), allow.publish.clone());
            }
        }
        Ok(pipelines)
    })
}

/// Refuses pipelines that would get in each other's way, or in their own.
fn check_ownership(node: &Node, pipelines: &BTreeMap<String, Pipeline>) -> Result<()> {
    for (name, pipeline) in pipelines {
        let node = node.get(name);
        for (owner_name, owner) in pipelines {
            if owner_name < name {
                check_apart(&node, pipeline, owner)?;
            }
            let side = &owner.side_topics;
            let whose = |topic| format!("{topic:?} is a side topic of pipeline `{owner_name}`");
            let ledger = owner.broker.ledger_topic(&owner.group);
            let is_weirs = |topic: &&String| side.contains(topic) || ledger.as_ref() == Some(topic);
            if let Some(topic) = pipeline.allow.publish.iter().find(is_weirs) {
                let problem =
                    format!("{}, which only Weir may write; publish to another topic", whose(topic));
                return Err(node.get("allow").get("publish").error(problem));
            }
            // Watching another pipeline's dead letters is a fair job for a pipeline.
            let may_read = |topic: &String| owner_name != name && *topic == side.name(SideTopic::DeadLetters);
            if let Some(topic) = pipeline.topics.iter().find(|topic| side.contains(topic) && !may_read(topic))
            {
                let problem =
                    format!("{}; remove it here, or rename that one under `side_topics`", whose(topic));
                return Err(node.get("topics").error(problem));
            }
        }
    }
    Ok(())
}

fn check_apart(node: &Node, pipeline: &Pipeline, other: &Pipeline) -> Result<()> {
    let Pipeline { name, group, .. } = other;
    if pipeline.group == *group {
        let problem = format!("{group:?} is also the group of pipeline `{name}`; give each its own `group`");
        return Err(node.get("group").error(problem));
    }
    let shared = pipeline.topics.iter().find(|topic| other.topics.contains(topic));
    if let Some((topic, why)) = shared.zip(pipeline.broker.lacks(Ability::KeepLog)) {
        let problem = format!("pipeline `{name}` reads {topic:?} too, and {why}; bind a queue for each");
        return Err(node.get("topics").error(problem));
    }
    match pipeline.side_topics.shared_with(&other.side_topics) {
        Some(topic) => {
            let problem = format!("{topic:?} is also a side topic of pipeline `{name}`; give each its own");
            Err(node.get("side_topics").error(problem))
        }
        None => Ok(()),
    }
}

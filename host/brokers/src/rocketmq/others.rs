//! What a broker knows of a group's consumers that are not Weir, and of the retries that they have left.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    age_of,
    cluster::Cluster,
    frame::{Fault, Request, code, status},
    route::RETRY_PREFIX,
};

/// Begins the name of each of Weir's members.
pub const MEMBER_PREFIX: &str = "weir@";
/// A popped message is usually invisible for a minute, and the broker needs some seconds to bring it back.
const POP_QUIET: Duration = Duration::from_secs(75);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Other {
    Member(String),
    /// Through a proxy it is no member, and the broker knows only when it last asked for messages.
    Popper,
}

impl fmt::Display for Other {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(id) => write!(
                f,
                "the group has a consumer that is not Weir, {id}, and together they would reorder messages; \
                 Weir reads once it has stopped"
            ),
            Self::Popper => write!(
                f,
                "a pop consumer reads in this group, and the messages that it holds are invisible; \
                 Weir reads {} s after it has stopped",
                POP_QUIET.as_secs()
            ),
        }
    }
}

/// Does not join the group, which would already take queues from its members.
pub async fn find(
    cluster: &Cluster,
    broker: &str,
    group: &str,
    topics: &[String],
    separator: char,
) -> Result<Option<Other>, Fault> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Known {
        connection_set: Vec<Connection>,
        subscription_data: Option<Subscribed>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Connection {
        client_id: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Subscribed {
        sub_version: i64,
    }
    let known: Known = ask(cluster, broker, connections(group)).await?;
    let ids = known.connection_set.into_iter().map(|connection| connection.client_id);
    if let Some(id) = ids.filter(|id| !id.starts_with(MEMBER_PREFIX)).min() {
        return Ok(Some(Other::Member(id)));
    }
    for topic in topics {
        // Each pop subscribes the group to its retry topic anew, with the time for a version.
        let known: Known = ask(cluster, broker, last_pop(group, separator, topic)).await?;
        if known.subscription_data.is_some_and(|last| age_of(last.sub_version) < POP_QUIET) {
            return Ok(Some(Other::Popper));
        }
    }
    Ok(None)
}

pub fn connections(group: &str) -> Request {
    Request::new(code::CONNECTIONS).with("consumerGroup", group)
}

pub fn last_pop(group: &str, separator: char, topic: &str) -> Request {
    let retry_topic = format!("{RETRY_PREFIX}{group}{separator}{topic}");
    Request::new(code::SUBSCRIPTION).with("group", group).with("topic", retry_topic)
}

/// The topics for which the group has an offset on this broker.
pub async fn committed_topics(cluster: &Cluster, broker: &str, group: &str) -> Result<Vec<String>, Fault> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Topics {
        topic_list: Vec<String>,
    }
    let topics: Topics =
        ask(cluster, broker, Request::new(code::COMMITTED_TOPICS).with("group", group)).await?;
    Ok(topics.topic_list)
}

/// The group's retry topics, each with the source topic that it serves, if it is for one alone.
///
/// A pop consumer's counts only if the group has an offset on it, since `%RETRY%a_b` may as well be group `a_b`'s.
pub fn retry_topics<'a>(
    group: &str,
    topics: &'a [String],
    committed: &BTreeSet<String>,
) -> Vec<(String, Option<&'a str>)> {
    let of_pops = topics.iter().flat_map(|topic| {
        ['_', '+'].map(|separator| (format!("{RETRY_PREFIX}{group}{separator}{topic}"), Some(&**topic)))
    });
    of_pops
        .filter(|(name, _)| committed.contains(name))
        .chain([(format!("{RETRY_PREFIX}{group}"), None)])
        .collect()
}

async fn ask<T: Default + DeserializeOwned>(
    cluster: &Cluster,
    broker: &str,
    request: Request,
) -> Result<T, Fault> {
    match cluster.ask(broker, request).await {
        Err(Fault { status: Some(status::NOBODY_ONLINE | status::NOT_SUPPORTED), .. }) => Ok(T::default()),
        answer => answer?.json(),
    }
}

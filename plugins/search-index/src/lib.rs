//! Keeps `settings.index` in step with a topic, through the bulk API of Elasticsearch or OpenSearch
//! at `settings.url`.
//!
//! A document's id is the message's key, or else its id, so a repeat overwrites. A message with no
//! payload deletes. Each write has a version, so a late one changes nothing. One bad document fails alone.

mod bulk;
mod version;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_sdk::{Message, Outcome, http};

use crate::{
    bulk::{Action, Answer},
    version::{Resolution, Stamp},
};

/// The server refuses the whole request over one id that is empty or longer.
const MAX_ID_BYTES: usize = 512;
/// One finds a higher version, and the next writes above it. The third allows for another writer.
const ROUNDS: usize = 3;

#[derive(Deserialize)]
struct Settings {
    url: http::Url,
    index: String,
    #[serde(default)]
    routing_key_is_id: bool,
}

/// What one message asks for.
struct Change<'a> {
    id: String,
    /// `None` deletes.
    document: Option<&'a str>,
    stamp: Stamp,
    /// Its offsets have begun anew, so those that are stored for its id mean nothing any more.
    has_moved: bool,
    /// `None` while there is more to do.
    outcome: Option<Outcome>,
}

/// An index forgets the version of a deleted document after a minute. So a delete leaves it in a second
/// index, and a message that is out of its key's order must pass there first.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Versions,
    Documents,
}

async fn index_all(settings: &Settings, batch: &[Message]) -> Vec<Outcome> {
    let mut changes: Vec<_> = batch.iter().map(|message| Change::of(settings, message)).collect();
    let guarded = changes.iter_mut().flatten().filter(|it| it.document.is_none() || it.stamp.is_late());
    write(settings, Target::Versions, guarded).await;
    write(settings, Target::Documents, changes.iter_mut().flatten()).await;
    write(settings, Target::Versions, changes.iter_mut().flatten().filter(|it| it.has_moved)).await;
    let outcome = |change: Result<Change, String>| match change {
        Ok(change) => change.outcome.unwrap_or_else(Outcome::done),
        Err(cause) => Outcome::reject(cause),
    };
    changes.into_iter().map(outcome).collect()
}

/// Gives an outcome to each change that fails, or is out of date.
async fn write<'a, 'm: 'a>(
    settings: &Settings,
    target: Target,
    changes: impl Iterator<Item = &'a mut Change<'m>>,
) {
    let index = match target {
        Target::Versions => &format!("weir-versions-{}", settings.index),
        Target::Documents => &settings.index,
    };
    let open = changes.filter(|change| change.outcome.is_none());
    let mut open: Vec<_> = open.map(|change| (change.stamp.version(), change)).collect();
    for _ in 0..ROUNDS {
        let actions = open.iter().map(|(version, change)| Action {
            index,
            id: &change.id,
            document: if target == Target::Versions { Some("{}") } else { change.document },
            version: *version,
            may_equal: target == Target::Versions || change.stamp.wins_a_tie(*version),
        });
        let mut answers = bulk::send(&settings.url, &actions.collect::<Vec<_>>()).await.into_iter();
        open.retain_mut(|(version, change)| {
            change.outcome = match answers.next() {
                Some(Answer::Conflict(stored)) => match change.stamp.against(stored) {
                    Resolution::WriteAs(higher) => {
                        change.has_moved |= !version::is_by_time(stored);
                        *version = higher;
                        return true;
                    }
                    Resolution::OutOfDate => Some(Outcome::done()),
                    Resolution::Unknown => Some(Outcome::reject(
                        "cannot tell whether the index holds something newer: send the document again",
                    )),
                },
                Some(Answer::Written) => None,
                Some(Answer::Failed(outcome)) => Some(outcome),
                None => Some(Outcome::retry("the bulk reply has no item for it")),
            };
            false
        });
    }
    for (_, change) in open {
        change.outcome = Some(Outcome::retry("another writer keeps changing the document"));
    }
}

impl<'a> Change<'a> {
    fn of(settings: &Settings, message: &'a Message) -> Result<Self, String> {
        let key = message.key.as_ref().filter(|_| settings.routing_key_is_id || !has_only_a_route(message));
        let id = match key {
            Some(key) => String::from_utf8(key.clone()).map_err(|_| "the key is not UTF-8")?,
            None => message.id.to_string(),
        };
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(format!("the key must have 1 to {MAX_ID_BYTES} bytes"));
        }
        let document = message.payload.as_ref().map(|_| message.json::<&RawValue>().map(RawValue::get));
        let document = document.transpose().map_err(|error| format!("the payload is not JSON: {error}"))?;
        if document.is_some_and(|document| !document.starts_with('{')) {
            return Err("the payload is not a JSON object".into());
        }
        Ok(Self { id, document, stamp: Stamp::of(message), has_moved: false, outcome: None })
    }
}

/// On RabbitMQ the key is the routing key, which many documents share, unless `key_header` took it from a header.
fn has_only_a_route(message: &Message) -> bool {
    let mut sources = message.headers.iter().filter(|header| header.value == message.key);
    let is_about_routing = |name: &str| ["amqp-", "weir-"].iter().any(|prefix| name.starts_with(prefix));
    message.position.is_none()
        && message.header("amqp-routing-key") == message.key.as_deref()
        && sources.all(|header| is_about_routing(&header.name))
}

weir_sdk::async_bulk_handler!(index_all, settings = Settings);

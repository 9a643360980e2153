//! Keeps `settings.index` in step with a topic, through the bulk API of Elasticsearch at `settings.url`.
//!
//! A document's id is the message's key, or else its id, so a repeat overwrites. A message with no
//! payload deletes. One bad document fails alone.

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use weir_sdk::{Message, Outcome, http};

/// Elasticsearch refuses the whole request over one id that is empty or longer.
const MAX_ID_BYTES: usize = 512;

#[derive(Deserialize)]
struct Settings {
    url: http::Url,
    index: String,
}

#[derive(Deserialize)]
struct Reply {
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Index(Status),
    Delete(Status),
}

#[derive(Deserialize)]
struct Status {
    status: u16,
    error: Option<Cause>,
}

#[derive(Deserialize)]
struct Cause {
    r#type: String,
    reason: Option<String>,
}

fn index_all(settings: &Settings, batch: &[Message]) -> Vec<Outcome> {
    let actions: Vec<_> = batch.iter().map(|message| action(&settings.index, message)).collect();
    let sound: Vec<&str> = actions.iter().flatten().map(String::as_str).collect();
    let mut answers = send(settings, &sound).into_iter();
    let outcome = |action: &Result<_, _>| match action {
        Ok(_) => answers.next().unwrap_or_else(|| Outcome::retry("the bulk reply has no item for it")),
        Err(cause) => Outcome::reject(cause),
    };
    actions.iter().map(outcome).collect()
}

/// The lines of the bulk request for one message.
fn action(index: &str, message: &Message) -> Result<String, String> {
    let id = match &message.key {
        Some(key) => String::from_utf8(key.clone()).map_err(|_| "the key is not UTF-8")?,
        None => message.id.to_string(),
    };
    if !(1..=MAX_ID_BYTES).contains(&id.len()) {
        return Err(format!("the key must have 1 to {MAX_ID_BYTES} bytes"));
    }
    let target = json!({ "_index": index, "_id": id });
    if message.payload.is_none() {
        return Ok(format!("{{\"delete\":{target}}}\n"));
    }
    let document: &RawValue = message.json().map_err(|error| format!("the payload is not JSON: {error}"))?;
    if !document.get().starts_with('{') {
        return Err("the payload is not a JSON object".into());
    }
    // In valid JSON a line break is only ever white space; in the request it would start an action.
    Ok(format!("{{\"index\":{target}}}\n{}\n", document.get().replace(['\n', '\r'], " ")))
}

/// One outcome for each action.
fn send(settings: &Settings, actions: &[&str]) -> Vec<Outcome> {
    if actions.is_empty() {
        return Vec::new();
    }
    let all = |outcome| vec![outcome; actions.len()];
    let base = settings.url.as_str().trim_end_matches('/');
    let url = format!("{base}/_bulk?filter_path=items.*.status,items.*.error");
    let response =
        match http::post(url).header("content-type", "application/x-ndjson").body(actions.concat()).send() {
            Ok(response) => response,
            Err(error) => return all(error.outcome()),
        };
    match response.status {
        200..=299 => match serde_json::from_slice::<Reply>(&response.body) {
            Ok(reply) if reply.items.len() == actions.len() => {
                reply.items.into_iter().map(Item::outcome).collect()
            }
            _ => all(Outcome::retry("the bulk reply does not have one item for each action")),
        },
        413 if actions.len() > 1 => {
            actions.chunks(actions.len().div_ceil(2)).flat_map(|half| send(settings, half)).collect()
        }
        413 => all(response.outcome()),
        // The request as a whole was refused, which says nothing against any one document.
        400..=499 => all(Outcome::unavailable(response.summary()).after(response.retry_after())),
        _ => all(response.outcome()),
    }
}

impl Item {
    fn outcome(self) -> Outcome {
        let (Self::Index(Status { status, error }) | Self::Delete(Status { status, error })) = &self;
        let reason = || match error {
            Some(cause) => {
                format!("{status} {}: {}", cause.r#type, cause.reason.as_deref().unwrap_or_default())
            }
            None => format!("status {status}"),
        };
        match (&self, status) {
            (Self::Delete(_), 404) => Outcome::done(),
            // The index is missing, and may not be created.
            (Self::Index(_), 404) => Outcome::unavailable(reason()),
            (_, 409) => Outcome::retry(reason()),
            _ => http::outcome_of_status(*status, reason),
        }
    }
}

weir_sdk::bulk_handler!(index_all, settings = Settings);

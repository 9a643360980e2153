//! The bulk API: requests, and whose fault each refusal is.

use serde::Deserialize;
use serde_json::json;
use weir_sdk::{Outcome, http};

/// These come with the status 400, as a bad document does, but would meet any document.
const INDEX_FAULTS: [&str; 5] = [
    "index_closed_exception",
    "invalid_index_name_exception",
    "validation_exception",
    "index_creation_exception",
    "routing_missing_exception",
];
/// So would these, which share `illegal_argument_exception` with faults of a document. They begin its reason.
const INDEX_FAULT_REASONS: [&str; 4] =
    ["no write index is defined", "only write ops with an op_type", "pipeline with id", "Validation Failed"];

pub struct Action<'a> {
    pub index: &'a str,
    pub id: &'a str,
    /// `None` deletes.
    pub document: Option<&'a str>,
    pub version: u64,
    /// Whether it replaces a document of the same version.
    pub may_equal: bool,
}

#[derive(Clone)]
pub enum Answer {
    Written,
    /// The index holds this version.
    Conflict(u64),
    Failed(Outcome),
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

/// One answer for each action.
pub async fn send(server: &http::Url, actions: &[Action<'_>]) -> Vec<Answer> {
    if actions.is_empty() {
        return Vec::new();
    }
    let all = |outcome| vec![Answer::Failed(outcome); actions.len()];
    let base = server.as_str().trim_end_matches('/');
    let request = http::post(format!("{base}/_bulk?filter_path=items.*.status,items.*.error"))
        .header("content-type", "application/x-ndjson")
        .body(actions.iter().map(Action::lines).collect::<String>());
    let response = match request.send_async().await {
        Ok(response) => response,
        Err(error) => return all(error.outcome()),
    };
    match response.status {
        200..=299 => match serde_json::from_slice::<Reply>(&response.body) {
            Ok(reply) if reply.items.len() == actions.len() => {
                reply.items.into_iter().map(Item::answer).collect()
            }
            _ => all(Outcome::unavailable("the reply does not have one item for each action")),
        },
        413 if actions.len() > 1 => {
            let mut answers = Vec::new();
            for half in actions.chunks(actions.len().div_ceil(2)) {
                answers.extend(Box::pin(send(server, half)).await);
            }
            answers
        }
        408 | 409 | 413 => all(response.outcome()),
        // The request as a whole was refused, which says nothing against any one document.
        400..=499 => all(Outcome::unavailable(response.summary()).after(response.retry_after())),
        _ => all(response.outcome()),
    }
}

impl Action<'_> {
    fn lines(&self) -> String {
        let kind = if self.may_equal { "external_gte" } else { "external" };
        let target =
            json!({ "_index": self.index, "_id": self.id, "version": self.version, "version_type": kind });
        match self.document {
            None => format!("{{\"delete\":{target}}}\n"),
            // In valid JSON a line break is only ever white space; in the request it would start an action.
            Some(document) => format!("{{\"index\":{target}}}\n{}\n", document.replace(['\n', '\r'], " ")),
        }
    }
}

impl Item {
    fn answer(self) -> Answer {
        let (Self::Index(Status { status, error }) | Self::Delete(Status { status, error })) = &self;
        let (kind, text) = match error {
            Some(cause) => (cause.r#type.as_str(), cause.reason.as_deref().unwrap_or_default()),
            None => ("", ""),
        };
        let reason = || match error {
            Some(_) => format!("{status} {kind}: {text}"),
            None => format!("status {status}"),
        };
        let is_about_the_index = INDEX_FAULTS.contains(&kind)
            || (kind == "illegal_argument_exception"
                && INDEX_FAULT_REASONS.iter().any(|it| text.starts_with(it)));
        match (status, stored_version(text)) {
            (200..=299, _) => Answer::Written,
            (404, _) if matches!(self, Self::Delete(_)) && error.is_none() => Answer::Written,
            (409, Some(stored)) => Answer::Conflict(stored),
            _ if *status == 404 || is_about_the_index => Answer::Failed(Outcome::unavailable(reason())),
            _ => Answer::Failed(http::outcome_of_status(*status, reason)),
        }
    }
}

/// The reason begins with the document's id, which may hold any words.
fn stored_version(reason: &str) -> Option<u64> {
    reason.rsplit_once("current version [")?.1.split_once(']')?.0.parse().ok()
}

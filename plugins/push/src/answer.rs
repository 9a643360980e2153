//! Reads the answer to a batch.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_sdk::{
    Outcome,
    http::{Response, outcome_of_status},
};

use crate::event::Event;

const MULTI_STATUS: u16 = 207;
const SEE_OTHER: u16 = 303;

/// What the service says of one event.
#[derive(Deserialize)]
struct Item {
    id: Option<String>,
    status: u16,
    reason: Option<String>,
    /// In seconds.
    retry_after: Option<f64>,
}

pub fn may_blame_one(response: &Response) -> bool {
    response.status != SEE_OTHER && matches!(response.outcome(), Outcome::Reject(_) | Outcome::Retry(_))
}

/// `None` if the status speaks for all. A list that does not match the batch makes none of its events done.
pub fn for_each(response: &Response, events: &[Event]) -> Option<Vec<Outcome>> {
    let has_statuses = || {
        let items: Vec<Value> = serde_json::from_slice(&response.body).unwrap_or_default();
        items.iter().any(|item| item["status"].is_number())
    };
    let is_list = response.status == MULTI_STATUS || (200..300).contains(&response.status) && has_statuses();
    is_list.then(|| match items(&response.body, events) {
        Ok(items) => items.into_iter().map(Item::outcome).collect(),
        Err(problem) => vec![Outcome::unavailable(format!("the answer to a batch {problem}")); events.len()],
    })
}

fn items(body: &[u8], events: &[Event]) -> Result<Vec<Item>, String> {
    let items: Vec<Item> = serde_json::from_slice(body)
        .map_err(|error| format!(r#"is not a list such as [{{"status": 200}}]: {error}"#))?;
    if items.len() != events.len() {
        return Err(format!("has {} outcomes for {} events", items.len(), events.len()));
    }
    match items
        .iter()
        .zip(events)
        .position(|(item, event)| item.id.as_deref().is_some_and(|id| id != event.id()))
    {
        Some(index) => Err(format!("has another id at index {index}; answer in the order of the events")),
        None => Ok(items),
    }
}

impl Item {
    fn outcome(self) -> Outcome {
        let words = self.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        let after = self.retry_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        outcome_of_status(self.status, || format!("HTTP {}{words}", self.status)).after(after)
    }
}

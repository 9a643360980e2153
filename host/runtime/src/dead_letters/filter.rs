//! Which dead letters a request is about. A letter must meet every condition that is given.

use jiff::Timestamp;
use weir_brokers::{BrokerError, Browser};
use weir_core::MessageId;

use super::letters::Letter;

#[derive(Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Anywhere in the reason.
    pub reason: Option<String>,
    pub class: Option<String>,
    pub key: Option<String>,
    pub id: Option<MessageId>,
}

impl Filter {
    pub fn matches(&self, letter: &Letter) -> bool {
        let at = letter.record.timestamp_ms;
        self.since.is_none_or(|since| at >= since.as_millisecond())
            && self.until.is_none_or(|until| at < until.as_millisecond())
            && self
                .reason
                .as_ref()
                .is_none_or(|text| letter.reason().contains(text) || letter.class().contains(text))
            && self.class.as_ref().is_none_or(|class| letter.class() == class)
            && self.key.as_ref().is_none_or(|key| letter.record.key.as_deref() == Some(key.as_bytes()))
            && self
                .id
                .is_none_or(|id| letter.provenance.as_ref().is_some_and(|provenance| provenance.id == id))
    }

    pub async fn next_in(&self, browser: &mut dyn Browser) -> Result<Option<Letter>, BrokerError> {
        loop {
            match Letter::next(browser).await? {
                Some(letter) if !self.matches(&letter) => {}
                found => return Ok(found),
            }
        }
    }
}

pub fn parse_id(text: &str) -> Result<MessageId, &'static str> {
    text.parse().map_err(|_| "give a message id as `weir dlq list` prints it")
}

//! Which dead letters a request is about. A letter must meet every condition that is given.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde_json::Value;
use weir_brokers::{BrokerError, Browser};
use weir_core::{MessageId, Record};

use super::letters::{DeadLetters, Letter};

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
    fn matches_all_but_key(&self, letter: &Letter) -> bool {
        let at = letter.record.timestamp_ms;
        self.since.is_none_or(|since| at >= since.as_millisecond())
            && self.until.is_none_or(|until| at < until.as_millisecond())
            && self
                .reason
                .as_ref()
                .is_none_or(|text| letter.reason().contains(text) || letter.class().contains(text))
            && self.class.as_ref().is_none_or(|class| letter.class() == class)
            && self
                .id
                .is_none_or(|id| letter.provenance.as_ref().is_some_and(|provenance| provenance.id == id))
    }

    /// Decodes the letter if its key is to be compared.
    pub async fn takes(&self, letters: &DeadLetters, letter: &mut Letter) -> Result<bool, BrokerError> {
        let matches = self.matches_all_but_key(letter);
        let Some(key) = self.key.as_ref().filter(|_| matches) else { return Ok(matches) };
        letters.decode(letter).await;
        match &letter.undecoded {
            // To go on would leave out letters that have this key.
            Some(why) => Err(BrokerError::Unavailable(format!("cannot compare keys: {why}"))),
            None => Ok(has_key(&letter.record, key)),
        }
    }

    pub async fn next_in(
        &self,
        letters: &DeadLetters,
        browser: &mut dyn Browser,
    ) -> Result<Option<Letter>, BrokerError> {
        while let Some(mut letter) = Letter::next(browser).await? {
            if self.takes(letters, &mut letter).await? {
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }
}

/// A decoded key may be typed with other spacing or order, and a lone string without its quotes.
/// A binary key is typed as it is shown, in base64.
pub(crate) fn has_key(record: &Record, key: &str) -> bool {
    let decoded = record.decoded_key().and_then(|json| serde_json::from_slice::<Value>(json).ok());
    record.plain_key() == Some(key.as_bytes())
        || record
            .plain_key()
            .is_some_and(|bytes| str::from_utf8(bytes).is_err() && STANDARD.encode(bytes) == key)
        || decoded
            .is_some_and(|decoded| decoded == key || key.parse::<Value>().is_ok_and(|typed| typed == decoded))
}

pub fn parse_id(text: &str) -> Result<MessageId, &'static str> {
    text.parse().map_err(|_| "that is no message id, which looks like 0a1b2c3d-4e5f-8a6b-9c7d-8e9f0a1b2c3d")
}

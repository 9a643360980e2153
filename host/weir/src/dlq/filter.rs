//! Which dead letters a command is about. A letter must meet every condition that is given.

use jiff::Timestamp;
use weir_engine::MessageId;

use super::letters::Letter;
use crate::commands::time;

#[derive(Default, clap::Args)]
pub struct Filter {
    /// Dead-lettered at or after this: a time such as 2026-05-01T12:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    pub since: Option<Timestamp>,
    /// Dead-lettered before this
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    pub until: Option<Timestamp>,
    /// With this text anywhere in the reason
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// With exactly this class of reason, as --group-by-reason shows it
    #[arg(long)]
    pub class: Option<String>,
    /// With exactly this key
    #[arg(long)]
    pub key: Option<String>,
    /// With this message id
    #[arg(long, value_parser = id)]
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
}

pub fn id(text: &str) -> Result<MessageId, &'static str> {
    text.parse().map_err(|_| "give a message id as `weir dlq list` prints it")
}

//! Which dead letters a command is about. A letter must meet every condition that is given.

use jiff::Timestamp;
use weir_core::MessageId;
use weir_runtime::dead_letters;

use crate::time;

#[derive(clap::Args)]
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
    #[arg(long, value_parser = dead_letters::parse_id)]
    pub id: Option<MessageId>,
}

impl From<Filter> for dead_letters::Filter {
    fn from(Filter { since, until, reason, class, key, id }: Filter) -> Self {
        Self { since, until, reason, class, key, id }
    }
}

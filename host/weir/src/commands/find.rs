//! `weir find`: what became of the messages with one key or id.
//!
//! It reads the topics itself, and asks a host only for the journal and the failing messages.

use anyhow::{Error, Result};
use jiff::Timestamp;
use weir_api::Access;
use weir_core::MessageId;
use weir_runtime::{
    dead_letters::parse_id,
    find::{Found, Question, Subject, find},
    hosts::Hosts,
};

use super::connection::Connection;
use crate::{
    args::registry_for,
    progress::Bar,
    terminal::{say, say_json, table},
    time,
};

const DIGEST_CHARS: usize = 12;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    /// The pipeline's name in the configuration
    pipeline: String,
    /// The messages with exactly this key
    #[arg(long, group = "subject", allow_hyphen_values = true)]
    key: Option<String>,
    /// The messages with this id, as a handler, the status and the dead letters have it
    #[arg(long, group = "subject", value_parser = parse_id)]
    id: Option<MessageId>,
    /// Produced at or after this: a time such as 2026-05-01T12:00:00Z, or an age such as 2h [default: all that the broker has]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<Timestamp>,
    /// Produced before this
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<Timestamp>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { pipeline, key, id, since, until, connection }: Args) -> Result<()> {
    let question = Question {
        subject: id.map_or_else(|| Subject::Key(key.unwrap_or_default()), Subject::Id),
        since,
        until,
    };
    question.check().map_err(Error::msg)?;
    let config = connection.config.load_for_broker()?;
    let pipeline = config.pipeline(&pipeline)?;
    let (broker, registry) = (weir_runtime::connect(&config)?, registry_for(&config, pipeline)?);
    let client = connection.open(Access::Read);
    let hosts = client.as_ref().map(Hosts::Remote).map_err(|error| Error::msg(format!("{error:#}")));
    let bar = Bar::show()?;
    let answer = find((&*broker, registry.as_ref()), hosts, pipeline, &question, &bar.progress).await?;
    drop(bar);

    match &answer.messages[..] {
        messages if connection.json => messages.iter().try_for_each(say_json)?,
        [] => say("The broker has no such message, in that time range.")?,
        messages => {
            let heading = ["PRODUCED", "PLACE", "ID", "STATE", "SINCE", "PLUGIN", "WHY"];
            table(heading, messages.iter().map(row)).iter().try_for_each(say)?
        }
    }
    answer.notes.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(())
}

fn row(found: &Found) -> [String; 7] {
    let time = |time: Option<Timestamp>| time.map_or("-".to_owned(), |time| format!("{time:.0}"));
    let place =
        found.partition.zip(found.offset).map(|(partition, offset)| format!("/{partition} at {offset}"));
    let entry = found.entry.map(|id| format!(" (journal entry {id})"));
    [
        time(found.produced),
        format!("{}{}", found.topic, place.unwrap_or_default()),
        found.id.clone(),
        found.state.map_or("done or dropped", |state| state.words()).to_owned(),
        time(found.at),
        found.plugin.as_deref().unwrap_or("-").chars().take(DIGEST_CHARS).collect(),
        found.why.clone().unwrap_or_default() + &entry.unwrap_or_default(),
    ]
}

//! `weir dlq`: looks at a pipeline's dead letters, and sends them back to it.
//!
//! It talks only to the broker, so it needs no running host. Letters are streamed, never collected.

pub mod filter;
mod letters;
pub mod newest;
mod reasons;
pub mod replay;
mod views;

use std::num::NonZeroU32;

use anyhow::Context;
use weir_engine::MessageId;

pub use self::{filter::Filter, letters::DeadLetters};
use crate::{commands::terminal::ignore_closed_pipe, config::ConfigArg};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List dead letters, a line each
    List {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        filter: Filter,
        /// Count them by the class of their reason instead
        #[arg(long)]
        group_by_reason: bool,
    },
    /// Show dead letters in full, with headers and payload
    Show {
        #[command(flatten)]
        target: Target,
        /// The same as --id
        #[arg(value_name = "ID", value_parser = filter::id, conflicts_with = "id")]
        #[arg(required_unless_present_any = ["id", "key", "reason", "class", "since", "until"])]
        message: Option<MessageId>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Send dead letters that have not been replayed back to this pipeline
    Replay {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        filter: Filter,
        /// Count what would be replayed, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// At most this many messages a second
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
        /// Also replay letters that are older than the pipeline's ids
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The pipeline's name in the configuration
    pipeline: String,
    #[command(flatten)]
    config: ConfigArg,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let result = match args.command {
        Command::List { target, filter, group_by_reason: true } => {
            views::reasons(&target.open().await?, &filter, target.json).await
        }
        Command::List { target, filter, .. } => {
            views::list(&target.open().await?, &filter, target.json).await
        }
        Command::Show { target, message, filter } => {
            views::show(&target.open().await?, &Filter { id: message.or(filter.id), ..filter }, target.json)
                .await
        }
        Command::Replay { target, filter, dry_run, rate, force } => {
            let options = replay::Options { dry_run, rate, force };
            replay::run(&target.open().await?, &filter, options, target.json).await
        }
    };
    ignore_closed_pipe(result)
}

impl Target {
    async fn open(&self) -> anyhow::Result<DeadLetters> {
        let config = self.config.load()?;
        let pipeline = config.pipeline(&self.pipeline)?;
        let letters = DeadLetters::of(pipeline, crate::host::connect(&config)?);
        require(&letters, &letters.topic).await?;
        Ok(letters)
    }
}

async fn require(letters: &DeadLetters, topic: &str) -> anyhow::Result<()> {
    let info = letters.broker.describe(topic).await?;
    info.map(drop).with_context(|| {
        format!("the broker has no topic {topic:?}; `weir run` creates it when it starts the pipeline")
    })
}

//! `weir dlq`: looks at a pipeline's dead letters, and sends them back to it.
//!
//! It talks only to the broker and the schema registry, so it needs no running host.

mod filter;
mod replay;
mod views;

use std::num::NonZeroU32;

use weir_core::MessageId;
use weir_runtime::dead_letters::{DeadLetters, parse_id, replay::Options};

use self::filter::Filter;
use crate::{
    args::{ConfigArg, registry_for},
    terminal::ignore_closed_pipe,
};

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
        #[arg(value_name = "ID", value_parser = parse_id, conflicts_with = "id")]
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
            views::reasons(&target.open().await?, &filter.into(), target.json).await
        }
        Command::List { target, filter, .. } => {
            views::list(&target.open().await?, &filter.into(), target.json).await
        }
        Command::Show { target, message, filter } => {
            views::show(
                &target.open().await?,
                &Filter { id: message.or(filter.id), ..filter }.into(),
                target.json,
            )
            .await
        }
        Command::Replay { target, filter, dry_run, rate, force } => {
            let options = Options { dry_run, rate, force };
            replay::run(&target.open().await?, &filter.into(), options, target.json).await
        }
    };
    ignore_closed_pipe(result)
}

impl Target {
    async fn open(&self) -> anyhow::Result<DeadLetters> {
        let config = self.config.load_for_broker()?;
        let pipeline = config.pipeline(&self.pipeline)?;
        let letters =
            DeadLetters::of(pipeline, weir_runtime::connect(&config)?, registry_for(&config, pipeline)?);
        letters.require(&letters.topic).await?;
        Ok(letters)
    }
}

//! `weir backlog`: its arguments, the requests that they make, and its lines in the status.

use anyhow::Result;
use indicatif::HumanCount;
use weir_api::DropRequest;
use weir_config::durations;
use weir_core::Priority;
use weir_engine::backlog::{Progress, Strategy};

use super::{change::Target, orders::class};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve new messages first, until the backlog is gone; needs allow.reorder
    FreshFirst(Target),
    /// Let a key's messages run side by side, until the backlog is gone; needs allow.reorder
    Unordered(Target),
    /// End either of those, and any drop that is under way
    Off(Target),
    /// Give up on the backlog's old messages of some classes; the journal keeps their offsets
    Drop(DropArgs),
}

#[derive(clap::Args)]
pub struct DropArgs {
    /// By the message's own timestamp, such as 2h
    #[arg(long, value_name = "AGE", value_parser = age_ms)]
    older_than: u64,
    /// important, normal or background; may be given more than once
    #[arg(long = "class", value_name = "CLASS", required = true, value_delimiter = ',', value_parser = class)]
    classes: Vec<Priority>,
    /// Read the backlog, count what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let (target, strategy) = match self {
            Self::FreshFirst(target) => (target, Some(Strategy::FreshFirst)),
            Self::Unordered(target) => (target, Some(Strategy::Unordered)),
            Self::Off(target) => (target, None),
            Self::Drop(DropArgs { older_than, classes, dry_run, target }) => {
                return target
                    .post("drop", DropRequest { older_than_ms: older_than, classes, dry_run })
                    .await;
            }
        };
        target.give(weir_engine::control::Command::Backlog(strategy)).await
    }
}

/// In lower case, so that "5M" is five minutes and not five months.
fn age_ms(text: &str) -> Result<u64, &'static str> {
    let age = durations::parse(text).ok();
    age.and_then(|age| age.as_millis().try_into().ok()).ok_or("give an age with its unit, such as 30m or 2h")
}

pub fn describe(progress: &Progress) -> Option<String> {
    let (cut, fresh_lag) = (progress.cut, HumanCount(progress.fresh_lag));
    let facts = [
        progress.strategy.map(|strategy| strategy.to_string()),
        (cut > 0).then(|| format!("partitions cut {cut}, lag above the cuts {fresh_lag}")),
        (!progress.purging.is_empty()).then(|| "dropping old messages".to_owned()),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    (!facts.is_empty()).then(|| format!("backlog: {}", facts.join(", ")))
}

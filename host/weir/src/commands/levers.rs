//! Every lever but the swap: its arguments, and the request that they make.

use anyhow::{Result, ensure};
use clap::{ArgGroup, ValueEnum};
use weir_api::{
    AcceptBody, ModeBody, ModeChoice, OverrideKey, Overrides, PauseBody, ResumeBody, Role, RollbackBody,
    SetBody, SkipTarget,
};
use weir_core::{Field, Priority, PriorityRule};

use super::{change::Target, swap::role};

#[derive(clap::Args)]
pub struct Rollback {
    /// Undo the latest swap of this role: handler, degraded-handler or policy
    #[arg(long, value_parser = role)]
    role: Option<Role>,
    #[command(flatten)]
    target: Target,
}

impl Rollback {
    pub async fn pull(self) -> Result<()> {
        self.target.pull("rollback", RollbackBody { role: self.role }).await
    }
}

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    target: Target,
}

impl Pause {
    pub async fn pull(self) -> Result<()> {
        self.target.pull("pause", PauseBody {}).await
    }
}

#[derive(clap::Args)]
pub struct Resume {
    /// Instead, let the messages that were deferred so far come back
    #[arg(long)]
    deferred: bool,
    #[command(flatten)]
    target: Target,
}

impl Resume {
    pub async fn pull(self) -> Result<()> {
        self.target.pull("resume", ResumeBody { deferred: self.deferred }).await
    }
}

#[derive(clap::Args)]
pub struct Mode {
    #[command(flatten)]
    target: Target,
    #[arg(help_heading = None)]
    mode: ModeChoice,
}

impl Mode {
    pub async fn pull(self) -> Result<()> {
        self.target.pull("mode", ModeBody { mode: self.mode }).await
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Set {
    /// Calls at once, on each host
    #[arg(long, value_name = "N", group = "change")]
    concurrency: Option<usize>,
    /// Messages a second, for the whole fleet
    #[arg(long, value_name = "N", group = "change", value_parser = rate)]
    rate: Option<f64>,
    /// Where a message's class is read: header:NAME, json:/POINTER or key
    #[arg(long, value_name = "FIELD", group = "change")]
    priority: Option<Field>,
    /// The class of a message whose value names none [default: critical]
    #[arg(long, value_name = "CLASS", requires = "priority", value_parser = class)]
    priority_default: Option<Priority>,
    /// The class for one of your own values, or for a prefix that ends in *
    #[arg(long, value_name = "VALUE=CLASS", requires = "priority", value_parser = mapping)]
    priority_map: Vec<(String, Priority)>,
    /// Whether a key's messages may overtake each other, as deferral, fresh-first and unordered need
    #[arg(long, value_name = "true|false", group = "change", hide_possible_values = true)]
    reorder: Option<bool>,
    /// Go back to the file's values: for these keys, or for all
    #[arg(long, value_name = "KEY", num_args = 0.., group = "change")]
    reset: Option<Vec<OverrideKey>>,
    #[command(flatten)]
    target: Target,
}

impl Set {
    pub async fn pull(self) -> Result<()> {
        let priority = self.priority.map(|from| PriorityRule {
            from,
            default: self.priority_default.unwrap_or_default(),
            map: self.priority_map.into_iter().collect(),
        });
        let values =
            Overrides { concurrency: self.concurrency, rate: self.rate, priority, reorder: self.reorder };
        let reset = match self.reset {
            Some(keys) if keys.is_empty() => OverrideKey::value_variants().to_vec(),
            keys => keys.unwrap_or_default(),
        };
        self.target.pull("set", SetBody { values, reset }).await
    }
}

#[derive(clap::Args)]
pub struct Skip {
    #[command(flatten)]
    target: Target,
    /// The message's id, as `weir status` shows it
    #[arg(help_heading = None, required_unless_present = "offset", conflicts_with_all = ["partition", "offset", "topic"])]
    id: Option<String>,
    /// Name the message by its partition and offset instead
    #[arg(help_heading = None, long, requires = "offset")]
    partition: Option<i32>,
    /// The offset within that partition
    #[arg(help_heading = None, long, requires = "partition")]
    offset: Option<i64>,
    /// Where the pipeline reads more than one topic
    #[arg(help_heading = None, long, requires = "offset")]
    topic: Option<String>,
}

impl Skip {
    pub async fn pull(self) -> Result<()> {
        ensure!(self.target.reason.is_some(), "a skipped message is not handled; say why with --reason");
        let message = match self.partition.zip(self.offset) {
            Some((partition, offset)) => SkipTarget::Position { topic: self.topic, partition, offset },
            None => SkipTarget::Id(self.id.unwrap_or_default()),
        };
        self.target.pull("skip", message).await
    }
}

#[derive(clap::Args)]
pub struct Accept {
    #[command(flatten)]
    target: Target,
}

impl Accept {
    pub async fn pull(self) -> Result<()> {
        ensure!(
            self.target.reason.is_some(),
            "this can move a whole backlog to the dead letters; say why with --reason"
        );
        self.target.pull("accept", AcceptBody {}).await
    }
}

/// JSON would carry an infinite rate as no value at all.
fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("give a number above 0; `weir pause` stops a pipeline, and `--reset rate` ends the limit")
}

pub fn class(text: &str) -> Result<Priority, &'static str> {
    Priority::from_name(text.as_bytes()).ok_or("the classes are critical, important, normal and background")
}

fn mapping(text: &str) -> Result<(String, Priority), &'static str> {
    let (value, name) =
        text.rsplit_once('=').ok_or("give a value and its class, such as newsletter=background")?;
    Ok((value.to_owned(), class(name)?))
}

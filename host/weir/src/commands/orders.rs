//! Every command but the swap: its arguments, and the [`Command`] that they make.

use anyhow::{Result, ensure};
use clap::{
    ArgGroup,
    builder::{PossibleValuesParser, TypedValueParser},
};
use weir_api::{Position, ResumeBody, SkipBody};
use weir_core::{FairRule, Field, Priority, PriorityRule};
use weir_engine::control::{Command, ModeChoice, Overrides, Role};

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
    pub async fn give(self) -> Result<()> {
        self.target.give(Command::Rollback { role: self.role, expected: None }).await
    }
}

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    target: Target,
}

impl Pause {
    pub async fn give(self) -> Result<()> {
        self.target.give(Command::Pause).await
    }
}

#[derive(clap::Args)]
pub struct Resume {
    /// Instead, let the messages that were deferred so far come back
    #[arg(long)]
    deferred: bool,
    /// Instead, let this one host run by its file, although it has never read the store
    #[arg(long, conflicts_with = "deferred")]
    without_store: bool,
    #[command(flatten)]
    target: Target,
}

impl Resume {
    pub async fn give(self) -> Result<()> {
        if self.without_store {
            return self.target.post("resume", ResumeBody { without_store: true, deferred: false }).await;
        }
        self.target.give(if self.deferred { Command::ReleaseDeferred } else { Command::Resume }).await
    }
}

#[derive(clap::Args)]
pub struct Mode {
    #[command(flatten)]
    target: Target,
    /// With auto, the pipeline is degraded while its pressure level is red
    #[arg(help_heading = None, value_parser = PossibleValuesParser::new(["normal", "degraded", "auto"]).try_map(mode))]
    mode: ModeChoice,
}

impl Mode {
    pub async fn give(self) -> Result<()> {
        self.target.give(Command::Mode(self.mode)).await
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
    /// Have tenants take turns. This is where a message names its own: header:NAME, json:/POINTER or key.
    /// `--reset fair` ends it
    #[arg(long, value_name = "FIELD", group = "change")]
    fair: Option<Field>,
    /// A tenant's turns in a round. Every other has one
    #[arg(long, value_name = "TENANT=N", requires = "fair", value_parser = weight, value_delimiter = ',')]
    fair_weight: Vec<(String, u32)>,
    /// Messages a second for the whole fleet: of one tenant, or of each that has none of its own
    #[arg(long, value_name = "[TENANT=]N", requires = "fair", value_parser = tenant_rate, value_delimiter = ',')]
    fair_rate: Vec<(Option<String>, f64)>,
    /// Whether a key's messages may overtake each other, as deferral, fresh-first and unordered need
    #[arg(long, value_name = "true|false", group = "change", hide_possible_values = true)]
    reorder: Option<bool>,
    /// Go back to the file's values: for these keys, or for all
    #[arg(long, value_name = "KEY", num_args = 0.., group = "change")]
    #[arg(value_parser = PossibleValuesParser::new(Overrides::keys()))]
    reset: Option<Vec<String>>,
    #[command(flatten)]
    target: Target,
}

impl Set {
    pub async fn give(self) -> Result<()> {
        let priority = self.priority.map(|from| PriorityRule {
            from,
            default: self.priority_default.unwrap_or_default(),
            map: self.priority_map.into_iter().collect(),
        });
        let fair = self.fair.map(|by| FairRule {
            by,
            weights: self.fair_weight.into_iter().collect(),
            rate: self.fair_rate.iter().rfind(|(tenant, _)| tenant.is_none()).map(|(_, rate)| *rate),
            rates: self.fair_rate.into_iter().filter_map(|(tenant, rate)| Some((tenant?, rate))).collect(),
        });
        let values = Overrides {
            concurrency: self.concurrency,
            rate: self.rate,
            priority,
            fair,
            reorder: self.reorder,
        };
        let reset = match self.reset {
            Some(keys) if keys.is_empty() => Overrides::keys().map(str::to_owned).collect(),
            keys => keys.unwrap_or_default(),
        };
        self.target.give(Command::Set { values, reset }).await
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
    /// Send it to the dead letters, instead of dropping it
    #[arg(help_heading = None, long)]
    dead_letter: bool,
}

impl Skip {
    pub async fn give(self) -> Result<()> {
        ensure!(self.target.reason.is_some(), "a skipped message is not handled; say why with --reason");
        let position = self.partition.zip(self.offset);
        let position = position.map(|(partition, offset)| Position { topic: self.topic, partition, offset });
        self.target.post("skip", SkipBody { id: self.id, position, dead_letter: self.dead_letter }).await
    }
}

#[derive(clap::Args)]
pub struct Accept {
    #[command(flatten)]
    target: Target,
}

impl Accept {
    pub async fn give(self) -> Result<()> {
        ensure!(
            self.target.reason.is_some(),
            "this can move a whole backlog to the dead letters; say why with --reason"
        );
        self.target.give(Command::Accept).await
    }
}

fn mode(name: String) -> serde_json::Result<ModeChoice> {
    serde_json::from_value(name.into())
}

/// JSON would carry an infinite rate as no value at all.
fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("give a number above 0; `weir pause` stops a pipeline, and `--reset rate` ends the limit")
}

fn weight(text: &str) -> Result<(String, u32), &'static str> {
    let pair =
        text.rsplit_once('=').and_then(|(tenant, turns)| Some((tenant.to_owned(), turns.parse().ok()?)));
    pair.ok_or("give a tenant and a whole number, such as acme=3")
}

fn tenant_rate(text: &str) -> Result<(Option<String>, f64), &'static str> {
    let (tenant, number) =
        text.rsplit_once('=').map_or((None, text), |(tenant, it)| (Some(tenant.to_owned()), it));
    Ok((tenant, rate(number).map_err(|_| "give a number above 0, such as 100 or acme=100")?))
}

pub fn class(text: &str) -> Result<Priority, &'static str> {
    Priority::from_name(text.as_bytes()).ok_or("the classes are critical, important, normal and background")
}

fn mapping(text: &str) -> Result<(String, Priority), &'static str> {
    let (value, name) =
        text.rsplit_once('=').ok_or("give a value and its class, such as newsletter=background")?;
    Ok((value.to_owned(), class(name)?))
}

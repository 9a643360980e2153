//! The operator's commands, which talk to a running host through its admin API.
//!
//! They ask nothing, and fail if a request is refused or some host did not follow.

mod backlog;
mod change;
mod connection;
mod dashboard;
mod doctor;
mod find;
mod journal;
mod orders;
mod replay;
mod status;
mod swap;

pub use swap::setting;

use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how each pipeline is doing, on every host
    Status(status::Args),
    /// Say what is wrong with a pipeline, and what to do
    Doctor(doctor::Args),
    /// Say what became of the messages with one key or id
    Find(find::Args),
    /// Print a link that opens the dashboard and signs in
    Dashboard(dashboard::Args),
    /// Show who changed what and why, and what was dropped
    Journal(journal::Args),
    /// Replace a plugin or its settings on every host, without a restart
    Swap(Box<swap::Args>),
    /// Undo the latest swap
    Rollback(orders::Rollback),
    /// Start no more messages, and stay in the group
    Pause(orders::Pause),
    /// End a pause
    Resume(orders::Resume),
    /// Choose between the handler and the degraded handler
    Mode(orders::Mode),
    /// Override the file's concurrency, rate, priority rule, fair shares or permission to reorder
    Set(Box<orders::Set>),
    /// Give up on one stuck message: drop it, which on RabbitMQ is final, or make it a dead letter
    Skip(orders::Skip),
    /// Let messages that all fail become dead letters: they are at fault, and the downstream is not
    Accept(orders::Accept),
    /// Get through a backlog: new messages first, without order, or by dropping old ones
    #[command(subcommand)]
    Backlog(backlog::Command),
    /// Run a time range, or the messages that a journal entry dropped, again
    Replay(replay::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        terminal::ignore_closed_pipe(match self {
            Self::Status(args) => status::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Find(args) => find::run(args).await,
            Self::Dashboard(args) => dashboard::run(args).await,
            Self::Journal(args) => journal::run(args).await,
            Self::Swap(args) => swap::run(*args).await,
            Self::Rollback(command) => command.give().await,
            Self::Pause(command) => command.give().await,
            Self::Resume(command) => command.give().await,
            Self::Mode(command) => command.give().await,
            Self::Set(command) => command.give().await,
            Self::Skip(command) => command.give().await,
            Self::Accept(command) => command.give().await,
            Self::Backlog(command) => command.run().await,
            Self::Replay(args) => replay::run(args).await,
        })
    }
}

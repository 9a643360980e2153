//! `weir plugin`: the loop of a plugin's author. Inside a plugin's folder it needs no arguments.

mod assets;
mod build;
mod component;
mod inspect;
mod new;
mod project;
mod push;
mod test;
mod upgrade;

use crate::terminal::ignore_closed_pipe;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a project with a test, sample messages and a ready weir.toml
    New(new::Args),
    /// Make the component of the project in this folder
    Build(build::Args),
    /// Run messages from files through the sandbox, with no broker
    Test(test::Args),
    /// Show a component's name, version, imports and digest
    Inspect(inspect::Args),
    /// Put a component into an OCI registry
    Push(push::Args),
    /// Replace the project's copy of the SDK with this release's
    Upgrade,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::New(args) => ignore_closed_pipe(new::run(args)),
            Self::Build(args) => ignore_closed_pipe(build::run(args)),
            // A test that was cut short has not passed.
            Self::Test(args) => test::run(args).await,
            Self::Inspect(args) => ignore_closed_pipe(inspect::run(args)),
            Self::Push(args) => push::run(args).await,
            Self::Upgrade => ignore_closed_pipe(upgrade::run()),
        }
    }
}

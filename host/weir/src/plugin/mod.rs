//! `weir plugin`: the loop of a plugin's author. Inside a plugin's folder it needs no arguments.

mod build;
mod component;
mod inspect;
mod new;
mod project;
mod test;

use crate::terminal::ignore_closed_pipe;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a project with a test, sample messages and a ready weir.toml
    New(new::Args),
    /// Make the component of the project in this folder
    Build(build::Args),
    /// Run messages from files through the sandbox, with no broker
    Test(test::Args),
    /// Show a component's world, version, imports and digest
    Inspect(inspect::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::New(args) => ignore_closed_pipe(new::run(args)),
            Self::Build(args) => ignore_closed_pipe(build::run(args)),
            // A test that was cut short has not passed.
            Self::Test(args) => test::run(args).await,
            Self::Inspect(args) => ignore_closed_pipe(inspect::run(args)),
        }
    }
}

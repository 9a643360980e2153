//! What Weir tells other tools about itself: shells its commands, and editors its configuration.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use weir_config::schema_text;

use crate::terminal::ignore_closed_pipe;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a script that completes Weir's commands in a shell
    Completions { shell: Shell },
    /// Print the JSON Schema of the configuration
    Schema,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let mut text = Vec::new();
        match self {
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut crate::Command::command(), "weir", &mut text)
            }
            Self::Schema => text.extend(schema_text().into_bytes()),
        }
        ignore_closed_pipe(io::stdout().write_all(&text).map_err(Into::into))
    }
}

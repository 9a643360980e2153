//! Lints and type-checks what is not written in Rust. Each tool is installed on first use.

use std::process::Command;

use anyhow::Result;
use weir_services::node;

use crate::{execute, root};

type Tool = fn() -> Result<Command>;

/// Each runs in the project's root. Linters see tests too, and type checkers the source alone.
const CHECKS: &[(Tool, &[&str])] = &[(eslint, &["--max-warnings=0", "."])];

pub fn lint() -> Result<()> {
    CHECKS.iter().try_for_each(|(tool, args)| execute(tool()?.args(*args).current_dir(root())))
}

fn eslint() -> Result<Command> {
    node::tool("eslint")
}

//! Lints and type-checks what is not written in Rust. Each tool is installed on first use.

use std::process::Command;

use anyhow::Result;
use weir_services::node;

use crate::{
    execute, root,
    sdks::{mypy, ruff, tsc},
};

type Tool = fn() -> Result<Command>;

/// Each runs in the project's root. Linters see tests too, and type checkers the source alone.
const CHECKS: &[(Tool, &[&str])] = &[
    (eslint, &["--max-warnings=0", "."]),
    (tsc, &["--project", "host/runtime/dashboard"]),
    (tsc, &["--project", "guest-sdk/js"]),
    (ruff, &["check"]),
    (ruff, &["format", "--check"]),
    (mypy, &["guest-sdk/python/weir_sdk", "plugins/python", "tests/conformance/python"]),
    (mypy, &["tests/bench/guests/python"]),
    (mypy, &["guest-sdk/python/template/handler/plugin.py"]),
    (mypy, &["guest-sdk/python/template/policy/plugin.py"]),
];

pub fn lint() -> Result<()> {
    CHECKS.iter().try_for_each(|(tool, args)| execute(tool()?.args(*args).current_dir(root())))
}

fn eslint() -> Result<Command> {
    node::tool("eslint")
}

//! Runs a language's tools. What they print goes to standard error.

use std::{
    io,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// `fix` says how to install the program.
pub fn require(program: &str, fix: &str) -> Result<()> {
    ensure!(which::which(program).is_ok(), "`{program}` is not on PATH; {fix}");
    Ok(())
}

/// What a quiet command prints, if it succeeds.
pub fn ask(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(io::stderr())).map(drop)
}

pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let line = words.join(" ".as_ref()).display().to_string();
    eprintln!("$ {line}");
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed ({})", output.status);
    Ok(output.stdout)
}

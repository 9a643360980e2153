//! Python and JavaScript: the SDK's script wraps the source and an interpreter in one component.
//!
//! A build installs the project's packages inside its folder, if their list has changed since the last.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use super::tool;
use crate::plugin::project::COMPONENT;

const PYTHON: &str = ".venv/bin/python";
const PYTHON_INSTALLED: &str = ".venv/weir-installed";
const GET_PYTHON: &str = "install Python 3.11 or later, as with `sudo apt-get install python3 python3-venv`";
const JS_BUILDER: &str = "node_modules/.bin/weir-build";
const GET_NODE: &str =
    "install Node 20.19 or later with npm, as with `nvm install --lts` or from https://nodejs.org";

pub fn python(quick: bool) -> Result<Vec<u8>> {
    if !Path::new(".venv/bin/componentize-py").exists() {
        tool::require("python3", GET_PYTHON)?;
        let holds = |script| tool::ask("python3", &["-c", script]).is_some();
        ensure!(
            holds("import sys; sys.exit(sys.version_info < (3, 11))"),
            "`python3` is too old; {GET_PYTHON}"
        );
        ensure!(
            holds("import venv, ensurepip"),
            "`python3` cannot make a virtual environment; run `sudo apt-get install python3-venv`"
        );
        tool::run(Command::new("python3").args(["-m", "venv", ".venv"]))?;
        fs::remove_file(PYTHON_INSTALLED).ok();
    }
    install_if_changed(&["requirements.txt"], PYTHON_INSTALLED, || {
        let install =
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", "requirements.txt"];
        tool::run(Command::new(PYTHON).args(install))
    })?;
    made_by(
        Command::new(PYTHON).args(["-m", "weir_sdk.build", "plugin.py"]),
        quick.then_some(".venv/weir-quick"),
    )
}

pub fn js(quick: bool) -> Result<Vec<u8>> {
    tool::require("node", GET_NODE)?;
    let version = tool::ask("node", &["--print", "process.versions.node"]).unwrap_or_default();
    let version: Vec<u32> = version.split('.').flat_map(str::parse).collect();
    ensure!(version >= vec![20, 19], "`node` is too old; {GET_NODE}");
    install_if_changed(&["package.json", "weir-sdk/package.json"], "node_modules/.weir-installed", || {
        tool::require("npm", GET_NODE)?;
        // The tools are development dependencies, which NODE_ENV=production would leave out.
        tool::run(Command::new("npm").args(["install", "--include=dev", "--no-audit", "--no-fund"]))
    })?;
    made_by(&mut Command::new(JS_BUILDER), quick.then_some("node_modules/.cache/weir-quick"))
}

/// `record` keeps the lists as they were when they were installed.
fn install_if_changed(lists: &[&str], record: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let wanted = Vec::from_iter(lists.iter().flat_map(|list| fs::read(list).unwrap_or_default()));
    if fs::read(record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    install()?;
    fs::write(record, wanted).with_context(|| format!("cannot write {record}"))
}

/// `base` is where a quick build keeps its interpreter.
fn made_by(script: &mut Command, base: Option<&str>) -> Result<Vec<u8>> {
    script.args(base.into_iter().flat_map(|folder| ["--quick", folder]));
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let out = scratch.path().join(COMPONENT);
    tool::run(script.arg("--out").arg(&out))?;
    fs::read(out).context("the build wrote no component")
}

//! Python and JavaScript: the SDK's script wraps the source and an interpreter in one component.
//!
//! The first build installs the project's packages, inside its folder.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use super::tool;
use crate::plugin::project::COMPONENT;

const PYTHON: &str = ".venv/bin/python";
const GET_PYTHON: &str = "install Python 3.11 or later, as with `sudo apt-get install python3 python3-venv`";
const JS_BUILDER: &str = "node_modules/.bin/weir-build";
const GET_NODE: &str =
    "install Node 20.19 or later with npm, as with `nvm install --lts` or from https://nodejs.org";

pub fn python() -> Result<Vec<u8>> {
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
        let install =
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", "requirements.txt"];
        tool::run(Command::new(PYTHON).args(install))?;
    }
    made_by(Command::new(PYTHON).args(["-m", "weir_sdk.build", "plugin.py"]))
}

pub fn js() -> Result<Vec<u8>> {
    tool::require("node", GET_NODE)?;
    let version = tool::ask("node", &["--print", "process.versions.node"]).unwrap_or_default();
    let version: Vec<u32> = version.split('.').flat_map(str::parse).collect();
    ensure!(version >= vec![20, 19], "`node` is too old; {GET_NODE}");
    if !Path::new(JS_BUILDER).exists() {
        tool::require("npm", GET_NODE)?;
        // The tools are development dependencies, which NODE_ENV=production would leave out.
        tool::run(Command::new("npm").args(["install", "--include=dev", "--no-audit", "--no-fund"]))?;
    }
    made_by(&mut Command::new(JS_BUILDER))
}

fn made_by(script: &mut Command) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let out = scratch.path().join(COMPONENT);
    tool::run(script.arg("--out").arg(&out))?;
    fs::read(out).context("the build wrote no component")
}

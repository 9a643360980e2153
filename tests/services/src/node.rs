//! The npm packages that lint the scripts and drive the browser, at the versions in `node/package-lock.json`.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    process::Command,
};

use anyhow::Result;

use crate::{install, process::run};

const MANIFEST: &str = include_str!("node/package.json");
const LOCK: &str = include_str!("node/package-lock.json");

/// Node.js, which finds the packages with `require`.
pub fn node() -> Result<Command> {
    let modules = modules()?;
    let mut node = Command::new(install::program("node", "nodejs")?);
    node.env("NODE_PATH", modules);
    Ok(node)
}

/// A program of one of the packages, such as `eslint` or `tsc`.
pub fn tool(name: &str) -> Result<Command> {
    let mut node = node()?;
    node.arg(modules()?.join(".bin").join(name));
    Ok(node)
}

fn modules() -> Result<PathBuf> {
    let mut version = DefaultHasher::new();
    LOCK.hash(&mut version);
    let dir = install::cached(&format!("node-tools-{:x}", version.finish()), |dir| {
        fs::write(dir.join("package.json"), MANIFEST)?;
        fs::write(dir.join("package-lock.json"), LOCK)?;
        let mut npm = Command::new(install::program("npm", "npm")?);
        run(npm.args(["ci", "--engine-strict", "--ignore-scripts"]).current_dir(dir)).map(drop)
    })?;
    Ok(dir.join("node_modules"))
}

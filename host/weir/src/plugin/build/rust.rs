//! Rust: cargo makes a component for `wasm32-wasip2`, or else a module, which Weir wraps.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::Deserialize;
use wit_component::ComponentEncoder;

use super::tool;

/// The better one first: only there do the standard library's clock and output work.
const TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];
const GET_RUST: &str = "install Rust with `curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh`";

/// One of cargo's JSON messages.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub fn build() -> Result<Vec<u8>> {
    tool::require("cargo", GET_RUST)?;
    tool::require("rustc", GET_RUST)?;
    let target = TARGETS.into_iter().find(|target| is_installed(target));
    let target =
        target.context("this Rust has no WebAssembly target; run `rustup target add wasm32-wasip2`")?;
    let mut cargo = Command::new("cargo");
    cargo.args([
        "build",
        "--release",
        "--lib",
        "--target",
        target,
        "--message-format=json-render-diagnostics",
    ]);
    let messages = tool::output(&mut cargo).map_err(|error| {
        // The SDK's macros are linked for this machine, unless cargo was told of another linker.
        match tool::require("cc", "install a linker, as with `sudo apt-get install build-essential`") {
            Ok(()) => error,
            Err(missing) => missing.context(error),
        }
    })?;

    let manifest = fs::canonicalize("Cargo.toml")?;
    let artifacts = messages.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Artifact>);
    let built = artifacts
        .filter(|artifact| fs::canonicalize(&artifact.manifest_path).is_ok_and(|path| path == manifest))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|ending| ending == "wasm"))
        .context("cargo made no .wasm file; add `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml")?;
    let bytes = fs::read(&built).with_context(|| format!("cannot read {}", built.display()))?;
    if wasmparser::Parser::is_component(&bytes) {
        return Ok(bytes);
    }
    let component = ComponentEncoder::default().validate(true).module(&bytes).and_then(|mut it| it.encode());
    component.context(
        "cannot make a component of the module; if a dependency expects a browser or an \
         operating system, run `rustup target add wasm32-wasip2`",
    )
}

fn is_installed(target: &str) -> bool {
    let libraries = tool::ask("rustc", &["--print", "target-libdir", "--target", target]);
    libraries.is_some_and(|folder| Path::new(&folder).exists())
}

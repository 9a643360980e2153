//! A Rust that has a WebAssembly target, which may not be the one that builds the host.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{install, process::run};

pub const TARGET: &str = "wasm32-unknown-unknown";
const CONDA_RUST: &str = "1.96.0";

/// The environment in which `cargo` can build for [`TARGET`]. Empty if it can already.
pub fn guest_variables() -> Result<Vec<(String, String)>> {
    let rustc = |args: &[&str]| run(Command::new("rustc").args(args));
    if Path::new(rustc(&["--print", "target-libdir", "--target", TARGET])?.trim()).exists() {
        return Ok(Vec::new());
    }
    let bin = conda_rust()?.join("bin").display().to_string();
    let host = rustc(&["--print", "host-tuple"])?.trim().to_uppercase().replace('-', "_");
    Ok(vec![
        ("PATH".to_owned(), format!("{bin}:{}", env::var("PATH").unwrap_or_default())),
        ("CARGO".to_owned(), format!("{bin}/cargo")),
        // Build scripts and macros link against this machine's C library, not conda's.
        (format!("CARGO_TARGET_{host}_LINKER"), "cc".to_owned()),
    ])
}

/// Where conda-forge's Rust is, installed if need be.
fn conda_rust() -> Result<PathBuf> {
    let name = format!("rust-{CONDA_RUST}");
    let (prefix, _lock) = (install::cache_dir()?.join(&name), install::lock(&name)?);
    if prefix.join("bin/cargo").exists() && prefix.join("lib/rustlib").join(TARGET).exists() {
        return Ok(prefix);
    }
    ensure!(
        install::find("micromamba").is_some(),
        "this Rust cannot build plugins; run `rustup target add {TARGET}`, \
         or put micromamba on PATH to have a Rust that can installed for you"
    );
    let mut create = Command::new("micromamba");
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    run(create.arg(&prefix).args([format!("rust={CONDA_RUST}"), format!("rust-std-{TARGET}={CONDA_RUST}")]))
        .with_context(|| {
            format!("cannot install a Rust for plugins; run `rustup target add {TARGET}` instead")
        })?;
    Ok(prefix)
}

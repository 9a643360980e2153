//! Builds and lints the guests. They have their own workspace and target directory, and need a Rust
//! that has a WebAssembly target, which may not be the one that builds the host.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use weir_services::rust::{self, TARGET};
use wit_component::ComponentEncoder;
use xshell::{Shell, cmd};

use crate::root;

/// From the guests' workspace, of which it is no member.
const SDK: &str = "../guest-sdk/rust/Cargo.toml";
/// As in a project from `weir plugin new`.
const INLINING: &str = "-Cllvm-args=--inline-threshold=1000";

/// Writes every guest to `target/plugins/NAME.wasm`.
pub fn build() -> Result<()> {
    let sh = guest_shell()?;
    sh.set_var("CARGO_ENCODED_RUSTFLAGS", format!("{}\x1f{INLINING}", sh.var("CARGO_ENCODED_RUSTFLAGS")?));
    cmd!(sh, "cargo build --quiet --locked --release --target {TARGET}").quiet().run()?;
    let output = root().join("target/plugins");
    fs::create_dir_all(&output)?;
    for name in guest_names()? {
        let module =
            target_dir().join(TARGET).join("release").join(name.replace('-', "_")).with_extension("wasm");
        write_component(&module, &output.join(&name).with_extension("wasm"))
            .with_context(|| format!("cannot make a component of {}", module.display()))?;
    }
    crate::sdks::build()
}

/// The unit tests of the SDK, its templates and the samples, on this machine's own target.
pub fn test() -> Result<()> {
    let sh = guest_shell()?;
    // In this profile and with a named target, the macros that `build` compiled serve here too.
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    sh.set_var("CARGO_PROFILE_RELEASE_LTO", "off");
    for manifest in [SDK, "Cargo.toml"] {
        cmd!(sh, "cargo test --quiet --locked --release --target {host} --manifest-path {manifest}").run()?;
    }
    Ok(())
}

pub fn lint() -> Result<()> {
    let sh = guest_shell()?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    for manifest in [SDK, "Cargo.toml"] {
        for targets in [["--target", TARGET, "--lib"], ["--target", &host, "--all-targets"]] {
            let clippy = cmd!(sh, "cargo clippy --quiet --locked --release --manifest-path {manifest}");
            clippy.args(targets).args(["--", "--deny", "warnings"]).run()?;
        }
    }
    Ok(())
}

fn target_dir() -> PathBuf {
    root().join("target/guests")
}

/// A guest's package is named after its folder.
fn guest_names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for folder in ["plugins", "tests/plugins"] {
        for entry in fs::read_dir(root().join(folder))? {
            let entry = entry?;
            if entry.path().join("Cargo.toml").exists() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
    }
    Ok(names)
}

fn write_component(module: &Path, destination: &Path) -> Result<()> {
    let component = ComponentEncoder::default().validate(true).module(&fs::read(module)?)?.encode()?;
    // A running test never sees half a file.
    let partial = destination.with_extension(format!("{}.partial", std::process::id()));
    fs::write(&partial, component)?;
    Ok(fs::rename(partial, destination)?)
}

/// A shell in the guests' workspace, whose `cargo` can build for WebAssembly.
fn guest_shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(root().join("plugins"));
    sh.set_var("CARGO_TARGET_DIR", target_dir());
    let home = env::home_dir().context("there is no home directory; set HOME")?;
    // Panic messages name source files, and should not name the builder's folders.
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(|| home.join(".cargo"), PathBuf::from);
    let registries = fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten().flatten();
    let folders = registries.map(|registry| registry.path()).chain([root().to_owned()]);
    let flags: Vec<_> = folders.map(|folder| format!("--remap-path-prefix={}=.", folder.display())).collect();
    sh.set_var("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));

    for (name, value) in rust::guest_variables()? {
        sh.set_var(name, value);
    }
    Ok(sh)
}

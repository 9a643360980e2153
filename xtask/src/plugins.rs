//! Builds and lints the guests. They have their own workspace and target directory, and need a Rust
//! that has a WebAssembly target, which may not be the one that builds the host.

use std::{
    env, fs, iter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use wit_component::ComponentEncoder;
use xshell::{Shell, cmd};

const TARGET: &str = "wasm32-unknown-unknown";
/// From the guests' workspace, of which it is no member.
const SDK: &str = "../guest-sdk/rust/Cargo.toml";
const CONDA_RUST: &str = "1.96.0";

/// Writes every guest to `target/plugins/NAME.wasm`.
pub fn build() -> Result<()> {
    let sh = guest_shell()?;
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

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the repository")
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

    let libraries = cmd!(sh, "rustc --print target-libdir --target {TARGET}").read()?;
    if !Path::new(&libraries).exists() {
        let bin = conda_rust(&sh, &home)?.join("bin");
        let path = env::var_os("PATH").unwrap_or_default();
        sh.set_var("PATH", env::join_paths(iter::once(bin.clone()).chain(env::split_paths(&path)))?);
        sh.set_var("CARGO", bin.join("cargo"));
        // Build scripts and macros link against this machine's C library, not conda's.
        let host = cmd!(sh, "rustc --print host-tuple").read()?.to_uppercase().replace('-', "_");
        sh.set_var(format!("CARGO_TARGET_{host}_LINKER"), "cc");
    }
    Ok(sh)
}

/// Where conda-forge's Rust is, installed if need be.
fn conda_rust(sh: &Shell, home: &Path) -> Result<PathBuf> {
    let prefix = home.join(format!(".cache/weir/rust-{CONDA_RUST}"));
    if prefix.join("bin/cargo").exists() && prefix.join("lib/rustlib").join(TARGET).exists() {
        return Ok(prefix);
    }
    ensure!(
        cmd!(sh, "micromamba --version").read().is_ok(),
        "this Rust cannot build plugins; run `rustup target add {TARGET}`, \
         or put micromamba on PATH to have a Rust that can installed for you"
    );
    let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{TARGET}={CONDA_RUST}")];
    cmd!(sh, "micromamba create --yes --quiet --prefix {prefix} --override-channels --channel conda-forge {packages...}")
        .run()
        .with_context(|| format!("cannot install a Rust for plugins; run `rustup target add {TARGET}` instead"))?;
    Ok(prefix)
}

//! Builds the `weir` of release 0.1.0 from its commit, for the test of a rolling upgrade.
//!
//! Its dependencies would take twenty minutes to compile. Cargo reuses today's if their versions, profile
//! and features are the same. So the old workspace gets today's lock file and profiles, and one more member
//! that depends on today's crates. That member is never compiled, but its features count.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use weir_services::install;
use xshell::{Shell, cmd};

use crate::{WORKSPACE, cargo, execute, root, target_dir};

const COMMIT: &str = "966a11d";
/// Not `weir`, which would replace today's in the target directory.
const BINARY: &str = "weir-old";

/// The path of the binary, which is built once and kept in the cache.
pub fn build() -> Result<PathBuf> {
    let folder = install::cached(&format!("weir-{COMMIT}"), |folder| {
        let sh = Shell::new()?;
        sh.change_dir(root());
        let scratch = sh.create_temp_dir()?;
        let (sources, archive) = (scratch.path(), scratch.path().join("sources.tar"));
        cmd!(sh, "git archive --output {archive} {COMMIT}")
            .run()
            .context("0.1.0 is built from the repository's history; try `git fetch --unshallow`")?;
        cmd!(sh, "tar --extract --file {archive} --directory {sources}").run()?;
        share_dependencies(&sh, sources)?;
        edit(&sources.join("host/weir/Cargo.toml"), "name = \"weir\"", &format!("name = \"{BINARY}\""))?;

        let mut build = cargo("build")?;
        build.args(["--workspace", "--bin", BINARY, "--manifest-path"]).arg(sources.join("Cargo.toml"));
        execute(build.env("CARGO_TARGET_DIR", target_dir()?).env("CARGO_INCREMENTAL", "0"))?;
        Ok(sh.copy_file(target_dir()?.join("debug").join(BINARY), folder.join("weir"))?)
    })?;
    Ok(folder.join("weir"))
}

fn share_dependencies(sh: &Shell, sources: &Path) -> Result<()> {
    let manifest = sources.join("Cargo.toml");
    let (old, today) = (sh.read_file(&manifest)?, sh.read_file("Cargo.toml")?);
    let profiles = |manifest: &str| manifest.find("\n[profile.").context("a manifest has no profile");
    sh.write_file(&manifest, [&old[..profiles(&old)?], &today[profiles(&today)?..]].concat())?;
    sh.copy_file("Cargo.lock", sources)?;
    // A lock file cannot hold two local crates of one name and version.
    edit(&manifest, "\nversion = \"0.1.0\"", &format!("\nversion = \"0.1.0+{COMMIT}\""))?;
    let members = old.lines().find(|line| line.starts_with("members =")).context("0.1.0 has no members")?;
    edit(&manifest, members, r#"members = ["host/*", "today"]"#)?;

    let mut member = String::from("[package]\nname = \"today\"\nedition = \"2024\"\n[dependencies]\n");
    // Each line is `NAME VERSION (PATH)`.
    for line in cmd!(sh, "cargo tree {WORKSPACE...} --depth 0 --prefix none").read()?.lines() {
        let path = line.split_once(" (").and_then(|(_, rest)| rest.strip_suffix(')'));
        if let Some((name, path)) = line.split(' ').next().zip(path) {
            member += &format!("{name} = {{ path = {path:?} }}\n");
        }
    }
    sh.write_file(sources.join("today/Cargo.toml"), member)?;
    Ok(sh.write_file(sources.join("today/src/lib.rs"), "")?)
}

fn edit(file: &Path, from: &str, to: &str) -> Result<()> {
    Ok(fs::write(file, fs::read_to_string(file)?.replacen(from, to, 1))?)
}

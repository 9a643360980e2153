//! Checks, with no build, that each published crate packs what its source reads, and no litter.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::root;

const LICENCES: [&str; 2] = ["LICENSE-MIT", "LICENSE-APACHE"];
const LITTER: [&str; 4] = ["__pycache__", "node_modules", "target", ".venv"];

pub fn check() -> Result<()> {
    let sh = Shell::new()?;
    let mut crates = sh.read_dir(root().join("host"))?;
    crates.push(root().join("guest-sdk/rust"));
    for folder in crates {
        sh.change_dir(&folder);
        let listing = cmd!(sh, "cargo package --quiet --list --allow-dirty").read()?;
        let packed: Vec<_> = listing.lines().map(Path::new).collect();
        let mut needed = Vec::from(LICENCES.map(PathBuf::from));
        needed.extend(files_under(&folder, Path::new("assets")));
        for file in &packed {
            ensure!(!is_litter(file), "{} would pack {}", folder.display(), file.display());
            if file.extension().is_some_and(|ending| ending == "rs") && is_own_source(file) {
                needed.extend(read_at_build_time(file, &sh.read_file(file)?));
            }
        }
        for path in needed {
            ensure!(
                packed.iter().any(|file| file.starts_with(&path)),
                "{} needs {}, which it would not pack; keep it in the crate's folder, or link to it from there",
                folder.display(),
                path.display()
            );
        }
    }
    Ok(())
}

fn is_litter(file: &Path) -> bool {
    file.iter().any(|part| LITTER.iter().any(|litter| part == *litter))
}

fn is_own_source(file: &Path) -> bool {
    file.starts_with("src") && !file.with_extension("").iter().any(|part| part == "tests")
}

fn files_under(folder: &Path, inner: &Path) -> Vec<PathBuf> {
    if folder.join(inner).is_file() {
        return vec![inner.to_owned()];
    }
    let names =
        fs::read_dir(folder.join(inner)).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let paths = names.filter(|name| !name.to_string_lossy().starts_with('.')).map(|name| inner.join(name));
    paths.filter(|path| !is_litter(path)).flat_map(|path| files_under(folder, &path)).collect()
}

/// The paths that a source file gives to macros, from the crate's folder.
fn read_at_build_time(file: &Path, source: &str) -> Vec<PathBuf> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let after =
        |opening: &'static str| source.split(opening).skip(1).filter_map(|rest| rest.split('"').next());
    let beside = |path| file.with_file_name(path);
    let mut paths: Vec<_> = after("include_str!(\"").chain(after("include_bytes!(\"")).map(beside).collect();
    paths.extend(after("include_dir!(\"$CARGO_MANIFEST_DIR/").map(PathBuf::from));
    if source.contains("bindgen") {
        paths.extend(after("path: \"").map(PathBuf::from));
    }
    paths.iter().map(|path| without_detours(path)).collect()
}

/// A path that leaves the crate keeps its leading `..`.
fn without_detours(path: &Path) -> PathBuf {
    let mut direct = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir && direct.file_name().is_some() {
            direct.pop();
        } else {
            direct.push(part);
        }
    }
    direct
}

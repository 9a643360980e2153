//! The licences of all that is linked into the binary and its built-in plugins, from the crates' own files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::root;

const HEADING: &str =
    "Weir contains the software below. Each part is listed with its licence, and then each text once.\n";
const STEMS: [&str; 4] = ["licen", "copying", "notice", "unlicense"];
/// A crate that carries a C library has that library's licence in a folder.
const DEPTH: usize = 2;

pub fn text() -> Result<String> {
    let (mut parts, mut texts) = (BTreeSet::new(), BTreeMap::<String, BTreeSet<String>>::new());
    for (workspace, chosen) in [(".", "--package=weir-host"), ("plugins", "--workspace")] {
        for package in linked_packages(&root().join(workspace), chosen)? {
            let field = |name: &str| package[name].as_str().unwrap_or_default().to_owned();
            let name = format!("{} {}", field("name"), field("version"));
            parts.insert(
                format!("{name}: {} {}", field("license"), field("repository")).trim_end().to_owned(),
            );
            for file in licence_files(
                Path::new(&field("manifest_path")).parent().context("a crate has no folder")?,
                DEPTH,
            ) {
                let text = String::from_utf8_lossy(&fs::read(file)?).trim().replace('\r', "");
                texts.entry(text).or_default().insert(name.clone());
            }
        }
    }
    for library in ["rdkafka-sys ", "openssl-src "] {
        ensure!(
            texts.values().flatten().any(|name| name.starts_with(library)),
            "{library}has no licence file"
        );
    }
    let rule = "=".repeat(80);
    let texts = texts.iter().map(|(text, names)| {
        format!("\n{rule}\n{}\n\n{text}", Vec::from_iter(names.iter().map(String::as_str)).join(", "))
    });
    Ok(Vec::from_iter([HEADING.to_owned()].into_iter().chain(parts).chain(texts)).join("\n") + "\n")
}

/// With what builds them, since the source of OpenSSL is such a dependency.
fn linked_packages(workspace: &Path, chosen: &str) -> Result<Vec<Value>> {
    let sh = Shell::new()?;
    sh.change_dir(workspace);
    let tree = cmd!(sh, "cargo tree --locked {chosen} --edges normal,build --prefix none").read()?;
    let linked =
        BTreeSet::from_iter(tree.lines().map(|line| Vec::from_iter(line.split(' ').take(2)).join(" ")));
    let metadata: Value =
        serde_json::from_str(&cmd!(sh, "cargo metadata --locked --format-version 1").read()?)?;
    let is_linked = |package: &&Value| {
        let (name, version) =
            (package["name"].as_str().unwrap_or_default(), package["version"].as_str().unwrap_or_default());
        package["source"].is_string() && linked.contains(&format!("{name} v{version}"))
    };
    Ok(metadata["packages"].as_array().into_iter().flatten().filter(is_linked).cloned().collect())
}

fn licence_files(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if path.is_dir() && depth > 1 {
            files.extend(licence_files(&path, depth - 1));
        } else if path.is_file() && STEMS.iter().any(|stem| name.starts_with(stem)) && !name.ends_with(".rs")
        {
            files.push(path);
        }
    }
    files
}

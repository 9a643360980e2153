//! A plugin's folder, as `weir plugin new` lays it out. The commands work in the current one.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

/// What `build` writes. It does not follow the folder's name, which a checkout may change.
pub const COMPONENT: &str = "plugin.wasm";
pub const MESSAGES: &str = "messages.jsonl";
pub const CONFIGURATION: &str = "weir.toml";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    #[value(alias = "rs")]
    Rust,
    #[value(alias = "py")]
    Python,
    /// TypeScript or JavaScript
    #[value(aliases = ["ts", "javascript", "typescript"])]
    Js,
}

impl Language {
    pub fn require() -> Result<Self> {
        Self::of_this_folder().context(
            "this folder has no Cargo.toml, plugin.py or package.json; \
             change to a plugin's folder, or start one with `weir plugin new NAME`",
        )
    }

    pub fn of_this_folder() -> Option<Self> {
        // Other projects keep a package.json for their tools, so it comes last.
        let markers = [("plugin.py", Self::Python), ("Cargo.toml", Self::Rust), ("package.json", Self::Js)];
        markers.into_iter().find(|(file, _)| Path::new(file).is_file()).map(|(_, language)| language)
    }
}

/// The component of the project in this folder, with a warning if it is out of date.
pub fn built_component() -> Result<PathBuf> {
    let Ok(built) = fs::metadata(COMPONENT).and_then(|file| file.modified()) else {
        ensure!(Language::of_this_folder().is_none(), "there is no {COMPONENT} yet; run `weir plugin build`");
        anyhow::bail!(
            "this is no plugin's folder; name a .wasm file, or start one with `weir plugin new NAME`"
        );
    };
    if let Some(source) = source_changed_since(built) {
        eprintln!("warning: {source:?} is newer than {COMPONENT}; run `weir plugin build`");
    }
    Ok(COMPONENT.into())
}

pub fn source_changed_since(built: SystemTime) -> Option<PathBuf> {
    const FOREIGN_FOLDERS: [&str; 7] =
        ["node_modules", "target", "tests", "venv", "weir-data", "weir-sdk", "weir_sdk"];
    const MOST_ENTRIES: usize = 10_000;
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES);
    let mut pending: Vec<_> = list(Path::new(".")).collect();
    for _ in 0..MOST_ENTRIES {
        let entry = pending.pop()?;
        let path = entry.path();
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_foreign = name.starts_with(['.', '_']) || FOREIGN_FOLDERS.contains(&&*name);
        if !is_foreign && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            pending.extend(list(&path));
        }
        let is_test = name.starts_with("test_") || name.contains(".test.");
        let is_source = [".rs", ".py", ".ts", ".js"].iter().any(|ending| name.ends_with(ending)) && !is_test;
        if is_source && entry.metadata().and_then(|file| file.modified()).is_ok_and(|changed| changed > built)
        {
            return path.strip_prefix(".").ok().map(Path::to_owned);
        }
    }
    None
}

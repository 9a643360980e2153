//! The SDKs and templates that the binary carries, and where a project has them.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::project::Language;

/// The files under `assets/projects`, by their path there.
const ASSETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/projects.rs"));
/// Keeps cargo from taking a manifest among the assets for a crate, which it would not pack.
const DISGUISE: &str = ".in";

pub struct Layout {
    pub assets: &'static str,
    pub sdk: &'static str,
    pub source: &'static str,
    pub native_test: &'static str,
    pub ignored: &'static str,
}

impl Layout {
    pub fn of(language: Language) -> Self {
        let (assets, sdk, source, native_test, ignored) = match language {
            Language::Rust => ("rust", "weir-sdk", "src/lib.rs", "cargo test", "/target"),
            Language::Python => {
                ("python", "weir_sdk", "plugin.py", ".venv/bin/python -m pytest", "/.venv\n__pycache__")
            }
            Language::Js => ("js", "weir-sdk", "plugin.ts", "npm test", "node_modules"),
        };
        Self { assets, sdk, source, native_test, ignored }
    }

    /// By their paths in the SDK's folder.
    pub fn sdk_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let parts =
            [(format!("{}/sdk", self.assets), ""), ("wit".to_owned(), "wit"), ("licences".to_owned(), "")];
        let mut files = Vec::new();
        for (from, to) in &parts {
            files.extend(assets_in(from).map(|(path, text)| (Path::new(to).join(path), text.into())));
        }
        files
    }
}

pub fn assets_in(folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    ASSETS.iter().filter_map(move |&(path, text)| {
        let path = path.strip_prefix(folder)?.strip_prefix('/')?;
        Some((path.strip_suffix(DISGUISE).unwrap_or(path), text))
    })
}

pub fn create(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mode = if contents.starts_with(b"#!/") { 0o777 } else { 0o666 };
    fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(contents)
}

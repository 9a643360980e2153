//! A plugin's name and version come from its project's manifest, and its commit from git.

use std::{env, fs};

use anyhow::{Error, Result};
use serde_json::Value;
use toml_edit::DocumentMut;
use weir_sandbox::Identity;

use super::tool;
use crate::plugin::project::Language;

#[derive(clap::Args)]
#[group(id = "identity")]
pub struct Args {
    /// Its name in the status, the journal, spans and dead letters [default: the manifest's, or the folder's]
    #[arg(long)]
    name: Option<String>,
    /// [default: the manifest's]
    #[arg(long)]
    version: Option<String>,
    /// [default: git's, with -dirty if the folder has changes]
    #[arg(long)]
    commit: Option<String>,
}

impl Args {
    pub fn resolve(&self, language: Language) -> Result<Identity> {
        let name = self.name.clone().or_else(|| from_manifest(language, "name")).unwrap_or_else(folder_name);
        let version = self.version.clone().or_else(|| from_manifest(language, "version"));
        let identity = Identity { name, version, commit: self.commit.clone().or_else(commit) };
        identity.check().map_err(Error::msg).map(|()| identity)
    }
}

/// What is wrong with a manifest is for its own tool to say.
fn from_manifest(language: Language, key: &str) -> Option<String> {
    let read = |file| Some(fs::read_to_string(file).ok()?.trim_start_matches('\u{feff}').to_owned());
    let in_toml = |file, table| {
        Some(read(file)?.parse::<DocumentMut>().ok()?.get(table)?.get(key)?.as_str()?.to_owned())
    };
    match language {
        // `weir plugin new` adds this, since a crate's name may not begin with a digit.
        Language::Rust => {
            in_toml("Cargo.toml", "package").map(|it| it.strip_prefix("plugin-").unwrap_or(&it).to_owned())
        }
        Language::Python => in_toml("pyproject.toml", "project"),
        Language::Js => {
            Some(serde_json::from_str::<Value>(&read("package.json")?).ok()?[key].as_str()?.to_owned())
        }
    }
}

fn folder_name() -> String {
    let folder = env::current_dir().unwrap_or_default();
    let name = folder.file_name().map_or("plugin".into(), |name| name.to_string_lossy());
    name.chars()
        .map(|c| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' })
        .take(100)
        .collect()
}

fn commit() -> Option<String> {
    let commit = tool::ask("git", &["rev-parse", "--short=12", "HEAD"])?;
    let is_clean =
        tool::ask("git", &["status", "--porcelain", "--untracked-files=no", "--", "."])?.is_empty();
    Some(if is_clean { commit } else { format!("{commit}-dirty") })
}

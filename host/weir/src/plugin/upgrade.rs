//! `weir plugin upgrade`: renews the project's copy of the SDK, and touches none of the project's own code.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use weir_config::schema_text;
use weir_runtime::files;

use super::{
    assets::{Layout, assets_in, create},
    project::Language,
};
use crate::terminal::say;

const SCHEMA: &str = "weir.schema.json";
const REQUIREMENTS: &str = "requirements.txt";
/// The SDK's builder works with one version of it.
const PYTHON_TOOL: &str = "componentize-py";

pub fn run() -> Result<()> {
    let language = Language::require()?;
    let layout = Layout::of(language);
    let (sdk, wanted) = (Path::new(layout.sdk), layout.sdk_files());
    ensure!(
        sdk.symlink_metadata().is_ok_and(|found| found.is_dir()),
        "this project has no copy of the SDK in {}, so there is nothing to renew",
        sdk.display()
    );
    if wanted.iter().all(|(path, text)| fs::read(sdk.join(path)).is_ok_and(|old| old == *text)) {
        return Ok(say(format!("{} is that of this release already.", sdk.display()))?);
    }
    // Whoever has changed the copy finds those changes again.
    let scratch =
        |stem| tempfile::Builder::new().prefix(stem).tempdir_in(".").context("cannot write to this folder");
    let (new, kept) = (scratch(".weir-sdk-new-")?, scratch(".weir-sdk-old-")?);
    for (path, text) in &wanted {
        create(&new.path().join(sdk).join(path), text)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    fs::rename(sdk, kept.path().join(sdk)).with_context(|| format!("cannot move {}", sdk.display()))?;
    let kept = kept.keep();
    fs::write(kept.join(".gitignore"), "*\n")?;
    fs::rename(new.path().join(sdk), sdk).with_context(|| format!("the old SDK is in {}", kept.display()))?;
    if Path::new(SCHEMA).exists() {
        files::replace(SCHEMA.as_ref(), schema_text().as_bytes(), files::SHARED)?;
    }
    if language == Language::Python {
        pin_python_tool().with_context(|| format!("cannot renew {REQUIREMENTS}"))?;
    }
    let kept = kept.file_name().unwrap_or_default().display();
    Ok(say(format!(
        "Renewed {}. The old one is in {kept}, which you can delete. Run `weir plugin build`.",
        sdk.display()
    ))?)
}

fn pin_python_tool() -> Result<()> {
    let is_pin = |line: &&str| line.trim_start_matches('\u{feff}').starts_with(PYTHON_TOOL);
    let template = assets_in("python/template/handler").find(|(path, _)| *path == REQUIREMENTS);
    let (pin, old) =
        (template.and_then(|(_, text)| text.lines().find(is_pin)), fs::read_to_string(REQUIREMENTS)?);
    if let Some((pin, stale)) = pin.zip(old.lines().find(is_pin)).filter(|(pin, stale)| pin != stale) {
        files::replace(REQUIREMENTS.as_ref(), old.replacen(stale, pin, 1).as_bytes(), files::SHARED)?;
    }
    Ok(())
}

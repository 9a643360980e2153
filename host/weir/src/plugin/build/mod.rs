//! `weir plugin build`: the language's own tools make the component, and Weir puts it in place.

mod interpreted;
mod rust;
mod tool;

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use super::{
    component::Component,
    project::{COMPONENT, Language},
};
use crate::commands::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the component
    #[arg(short, long, value_name = "FILE", default_value = COMPONENT)]
    out: PathBuf,
}

pub fn run(Args { out }: Args) -> Result<()> {
    let language = Language::of_this_folder().context(
        "this folder has no Cargo.toml, plugin.py or package.json; \
         change to a plugin's folder, or start one with `weir plugin new NAME`",
    )?;
    let bytes = match language {
        Language::Rust => rust::build()?,
        Language::Python => interpreted::python()?,
        Language::Js => interpreted::js()?,
    };
    let Component { bytes, digest, world, .. } =
        Component::parse(bytes).context("the build made no plugin")?;
    replace(&out, &bytes).with_context(|| format!("cannot write {}", out.display()))?;
    let size = ByteSize(bytes.len() as u64);
    Ok(say(format!("Built {}: a {}, {size}, sha256 {digest}", out.display(), world.name()))?)
}

/// A host that watches the file sees the old plugin or the new one, and never a part.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut partial =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    partial.write_all(bytes)?;
    partial.persist(&path)?;
    Ok(())
}

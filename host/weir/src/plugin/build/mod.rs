//! `weir plugin build`: the language's own tools make the component, and Weir puts it in place.

mod interpreted;
mod rust;
mod tool;

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use weir_runtime::files;

use super::{
    component::Component,
    project::{COMPONENT, Language},
};
use crate::terminal::say;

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
    files::replace(&out, &bytes, files::SHARED).with_context(|| format!("cannot write {}", out.display()))?;
    let size = ByteSize(bytes.len() as u64);
    Ok(say(format!("Built {}: a {}, {size}, sha256 {digest}", out.display(), world.name()))?)
}

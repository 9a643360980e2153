//! `weir plugin build`: the language's own tools make the component, and Weir names it and puts it in place.

mod identity;
mod interpreted;
mod rust;
mod tool;

use std::{
    path::PathBuf,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use weir_runtime::files;
use weir_sandbox::Marks;

use super::{
    component::Component,
    project::{self, COMPONENT, Language},
};
use crate::terminal::say;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the component
    #[arg(short, long, value_name = "FILE", default_value = COMPONENT)]
    out: PathBuf,
    /// For Python and JavaScript, reuse the interpreter of the last quick build. Not for production
    #[arg(long)]
    quick: bool,
    /// Make a quick build each time that a source file is saved, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    identity: identity::Args,
}

pub fn run(args: Args) -> Result<()> {
    let language = Language::require()?;
    if !args.watch {
        return build(language, &args);
    }
    loop {
        let began = SystemTime::now();
        if let Err(error) = build(language, &args) {
            eprintln!("error: {error:#}");
        }
        say("Waiting for a change.")?;
        while project::source_changed_since(began).is_none() {
            thread::sleep(LOOK_INTERVAL);
        }
    }
}

fn build(language: Language, Args { out, quick, watch, identity }: &Args) -> Result<()> {
    let identity = identity.resolve(language)?;
    let mut bytes = match language {
        Language::Rust => rust::build()?,
        Language::Python => interpreted::python(*quick || *watch)?,
        Language::Js => interpreted::js(*quick || *watch)?,
    };
    identity.append_to(&mut bytes);
    let Component { bytes, digest, world, .. } =
        Component::parse(bytes).context("the build made no plugin")?;
    files::replace(out, &bytes, files::SHARED).with_context(|| format!("cannot write {}", out.display()))?;
    let (size, quick) =
        (ByteSize(bytes.len() as u64), Marks::of(&bytes).overlay().map_or("", |_| " in a quick build"));
    Ok(say(format!(
        "Built {}: a {}, {identity}{quick}, {size}, sha256 {digest}",
        out.display(),
        world.name()
    ))?)
}

//! `weir plugin inspect`: runs none of the plugin's code.

use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use weir_sandbox::Marks;

use super::{component::Component, project};
use crate::terminal::{say, say_json};

/// The imports that answer `denied` without a grant.
const GRANTS: [(&str, &str); 4] = [
    ("weir:worker/http@", "allow.http"),
    ("wasi:http/outgoing-handler@", "allow.http"),
    ("weir:worker/sql@", "allow.sql"),
    ("weir:worker/kv@", "allow.kv"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The component [default: plugin.wasm]
    file: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let path = args.file.map_or_else(project::built_component, Ok)?;
    let component = Component::read(&path)?;
    let Component { bytes, digest, world, is_async, imports, .. } = &component;
    let marks = Marks::of(bytes);
    if args.json {
        return Ok(say_json(&json!({
            "plugin": marks.identity(),
            "quick": marks.overlay().is_some(),
            "world": world.name(),
            "async": is_async,
            "version": component.version(),
            "digest": digest.to_string(),
            "bytes": bytes.len(),
            "imports": imports,
        }))?);
    }
    let quick = if marks.overlay().is_some() { ", a quick build" } else { "" };
    marks.identity().iter().try_for_each(|identity| say(format!("plugin   {identity}{quick}")))?;
    say(format!("world    {}{}", world.name(), if *is_async { " (async)" } else { "" }))?;
    say(format!("version  {}", component.version().unwrap_or("unknown")))?;
    say(format!("digest   {digest}"))?;
    say(format!("size     {}", ByteSize(bytes.len() as u64)))?;
    for (index, import) in imports.iter().enumerate() {
        let grant = grant_for(import).map(|key| format!("  (works only with {key})")).unwrap_or_default();
        say(format!("{:9}{import}{grant}", if index == 0 { "imports" } else { "" }))?;
    }
    Ok(())
}

fn grant_for(import: &str) -> Option<&'static str> {
    GRANTS.iter().find(|(interface, _)| import.starts_with(interface)).map(|(_, key)| *key)
}

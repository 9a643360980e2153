//! `weir plugin push`. It prints the reference with its digest, which is what cosign should sign.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use url::Url;
use weir_config::plugin::Place;
use weir_runtime::plugins::oci::Repository;
use weir_sandbox::Marks;

use super::{component::Component, project};
use crate::terminal::{say, say_json};

const TIMEOUT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Args {
    /// Where to, such as oci://registry.example.com/orders:1.2. The login is Docker's
    #[arg(value_parser = reference)]
    reference: Url,
    /// The component [default: plugin.wasm]
    file: Option<PathBuf>,
    /// The authority that signed the registry's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    plugin_ca: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { reference, file, plugin_ca, json }: Args) -> Result<()> {
    let path = file.map_or_else(project::built_component, Ok)?;
    let Component { bytes, digest, imports, exports, .. } = Component::read(&path)?;
    ensure!(
        Marks::of(&bytes).overlay().is_none(),
        "{} is a quick build, whose instances start slowly; run `weir plugin build` first",
        path.display()
    );
    let read_ca =
        |ca: PathBuf| fs::read_to_string(&ca).with_context(|| format!("cannot read {}", ca.display()));
    let ca_pem = plugin_ca.map(read_ca).transpose()?;
    let push = async {
        let repository = Repository::open(&reference, ca_pem.as_deref()).await?;
        let interfaces = json!({ "exports": exports, "imports": imports, "target": null });
        tokio::time::timeout(TIMEOUT, repository.push(&bytes, interfaces))
            .await
            .context("it takes too long")?
    };
    let pushed = push.await.with_context(|| format!("cannot push to {reference}"))?;
    Ok(if json {
        say_json(&json!({ "reference": pushed, "sha256": digest.to_string() }))
    } else {
        say(pushed)
    }?)
}

fn reference(text: &str) -> Result<Url, &'static str> {
    match Place::url(&format!("oci://{}", text.strip_prefix("oci://").unwrap_or(text)))? {
        Place::Oci(url) => Ok(url),
        _ => Err("give a reference such as oci://registry.example.com/orders:1.2"),
    }
}

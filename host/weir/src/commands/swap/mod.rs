//! `weir swap`: uploads a plugin, or gives the running one new settings.

pub mod canary;
mod shadow;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use weir_api::client::CHANGE_TIMEOUT;
use weir_api::{Access, Caller, Change, SETTINGS_HEADER, SIGNATURE_HEADER, SwapQuery, UploadTerms};
use weir_config::{
    durations,
    plugin::{Place, Source, parse_digest},
};
use weir_core::text::json_line;
use weir_engine::control::Role;
use weir_runtime::plugins::{
    fetch::{self, Package},
    signature::Signature,
};
use weir_sandbox::Digest;

use super::change::Target;

/// At least one of these must be given.
const CHANGES: [&str; 4] = ["handler", "degraded_handler", "policy", "set"];

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true).args(CHANGES))]
pub struct Args {
    /// The new handler: a file, an https:// or oci:// URL, or a built-in one such as builtin:push
    #[arg(long, value_name = "FILE|URL", groups = ["plugin", "source"], value_parser = place)]
    handler: Option<Place>,
    /// The new degraded handler
    #[arg(long, value_name = "FILE|URL", groups = ["plugin", "source"], value_parser = place)]
    degraded_handler: Option<Place>,
    /// The new policy, or a built-in one such as builtin:shed
    #[arg(long, value_name = "FILE|URL", groups = ["plugin", "source"], value_parser = place)]
    policy: Option<Place>,
    /// Refuse the plugin unless it has this SHA-256
    #[arg(long, value_name = "HEX", requires = "source", value_parser = parse_digest)]
    sha256: Option<Digest>,
    /// The authority that signed the certificate of the plugin's URL, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "source")]
    plugin_ca: Option<PathBuf>,
    /// With no file, whose settings change: handler (the default), degraded-handler or policy
    #[arg(long, group = "plugin", requires = "set", value_parser = role)]
    role: Option<Role>,
    /// A setting for this plugin. The value is JSON if it parses, and text otherwise
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, Value)>,
    /// Try it on this share of the keys first, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    canary: Option<f64>,
    /// Promote the canary after this many outcomes [default: 1000]
    #[arg(long, value_name = "N", requires = "canary")]
    canary_outcomes: Option<u64>,
    /// Wait for the canary's verdict, and exit with 1 unless it is promoted [default: for 30m at most]
    #[arg(long, value_name = "DURATION", requires = "canary", conflicts_with = "dry_run", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "30m", value_parser = durations::parse)]
    wait: Option<Duration>,
    /// Run it beside the handler for this long, with no effects, and exit with 1 if it differs. Changes nothing
    #[arg(long, value_name = "DURATION", value_parser = durations::parse)]
    #[arg(conflicts_with_all = ["degraded_handler", "policy", "canary", "lasts", "dry_run"])]
    shadow: Option<Duration>,
    /// Revert by itself after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse)]
    lasts: Option<Duration>,
    /// Load and check it, count what a policy would decide, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let files = Role::ALL.into_iter().zip([args.handler, args.degraded_handler, args.policy]);
    let (role, place) = files
        .into_iter()
        .find(|(_, place)| place.is_some())
        .unwrap_or((args.role.unwrap_or(Role::Handler), None));
    let name = place.as_ref().map(Place::name);
    let (client, pipeline) = (args.target.connection.open(Access::Change)?, args.target.pipeline.as_str());
    let package = match place {
        // The host has its own, so any operator may name one.
        Some(Place::Builtin(_)) if args.sha256.is_none() => None,
        Some(place) => {
            // A host refuses a token before it reads the body, and a broken upload would hide that answer.
            let UploadTerms { needs_signature } = client.get(&["pipelines", pipeline, "upload"]).await?;
            Some(read(place, args.sha256, args.plugin_ca.as_deref(), needs_signature).await?)
        }
        None => None,
    };

    let Caller { by, reason } = args.target.caller();
    let query = SwapQuery {
        role,
        by,
        reason,
        settings_only: name.is_none(),
        name,
        canary: args.canary,
        canary_outcomes: args.canary_outcomes,
        lasts: args.lasts.map(|lasts| humantime::format_duration(lasts).to_string()),
        dry_run: args.dry_run,
        shadow: args.shadow.map(|lasts| humantime::format_duration(lasts).to_string()),
    };
    let settings = serde_json::to_value(BTreeMap::from_iter(args.set))?;
    let request = client
        .request(Method::POST, &["pipelines", pipeline, "swap"])
        .query(&query)
        .header(SETTINGS_HEADER, HeaderValue::from_bytes(json_line(&settings).as_bytes())?)
        .header(CONTENT_TYPE, "application/wasm")
        .timeout(CHANGE_TIMEOUT + args.shadow.unwrap_or_default().min(CHANGE_TIMEOUT));
    let request = match package {
        Some(Package { bytes, signatures }) => {
            request.header(SIGNATURE_HEADER, Signature::to_text(&signatures)).body(bytes.to_vec())
        }
        None => request,
    };
    let change: Change = client.ask(request).await?;
    let json = args.target.connection.json;
    if let Some(report) = &change.shadow {
        return shadow::report(&change, report, json);
    }
    args.target.report(&change)?;
    match args.wait.zip(change.swap) {
        Some((patience, id)) => canary::await_verdict(&client, pipeline, id, patience, json).await,
        None => Ok(()),
    }
}

async fn read(
    place: Place,
    sha256: Option<Digest>,
    ca: Option<&Path>,
    with_signatures: bool,
) -> Result<Package> {
    let read_ca = |ca: &Path| fs::read_to_string(ca).with_context(|| format!("cannot read {}", ca.display()));
    let source = Source { sha256, ca_pem: ca.map(read_ca).transpose()?, ..place.into() };
    let package = fetch::read(&source, with_signatures).await?;
    ensure!(!package.bytes.is_empty(), "{} is empty; build the plugin again", source.place);
    source.check(&package.bytes)?;
    Ok(package)
}

fn place(text: &str) -> Result<Place, &'static str> {
    Place::parse(text, Path::new(""))
}

pub fn role(text: &str) -> Result<Role, &'static str> {
    let role = Role::ALL.into_iter().find(|role| role.key() == text.replace('-', "_"));
    role.ok_or("the roles are handler, degraded-handler and policy")
}

pub fn setting(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("give a key and a value, such as limit=5")?;
    Ok((key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// The sign is required: a bare 0.05 could mean two things.
fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|number| number.parse().ok());
    percent
        .filter(|&percent| 0.0 < percent && percent < 100.0)
        .ok_or("give a share between 0% and 100%, such as 5%")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_is_json_if_it_parses_and_text_otherwise() {
        for (text, value) in [
            ("k=5", json!(5)),
            (r#"k="5""#, json!("5")),
            (r#"k=["a"]"#, json!(["a"])),
            ("k=http://h/?a=b", json!("http://h/?a=b")),
            ("k=", json!("")),
        ] {
            assert_eq!(setting(text), Ok(("k".to_owned(), value)));
        }
        assert!(setting("=5").is_err() && setting("k").is_err());
    }
}

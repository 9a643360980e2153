//! `weir swap --wait`: the canary's verdict, once every live host has followed it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::time::{Instant, sleep};
use uuid::Uuid;
use weir_api::{FleetStatus, PipelineStatus, client::Client};
use weir_engine::control::CanaryVerdict;

use crate::terminal::{ignore_closed_pipe, say, say_json};

const POLL: Duration = Duration::from_millis(500);
/// A host may restart meanwhile, and another's heartbeat may be old.
const GRACE: Duration = Duration::from_mins(1);

pub async fn await_verdict(
    client: &Client,
    pipeline: &str,
    id: Uuid,
    patience: Duration,
    json: bool,
) -> Result<()> {
    let (began, mut last_seen) = (Instant::now(), Instant::now());
    let verdict = loop {
        let unknown = match client.get::<FleetStatus>(&["status"]).await {
            Ok(status) => {
                let hosts = Vec::from_iter(status.live_members(pipeline).map(|(_, status)| status));
                if hosts.iter().any(|host| runs_as_canary(host, id)) {
                    last_seen = Instant::now();
                } else if let Some(verdict) =
                    hosts.iter().flat_map(|host| &host.last_canary).find(|it| it.id == id)
                {
                    break verdict.clone();
                }
                anyhow!(
                    "the canary no longer runs, and no host has its verdict; see `weir journal {pipeline}`"
                )
            }
            Err(error) => error.context("the canary may still run"),
        };
        if last_seen.elapsed() > GRACE {
            return Err(unknown);
        }
        if began.elapsed() > patience {
            bail!(
                "the canary has no verdict after {}, and still runs; it may need more traffic or fewer \
                 --canary-outcomes, and `weir rollback {pipeline}` ends it",
                humantime::format_duration(patience)
            );
        }
        sleep(POLL).await;
    };
    let printed = if json { say_json(&verdict) } else { say(in_words(&verdict)) };
    ignore_closed_pipe(printed.map_err(Into::into))?;
    ensure!(verdict.promoted, "the canary was not promoted");
    Ok(())
}

pub fn in_words(CanaryVerdict { plugin, promoted, why, at, .. }: &CanaryVerdict) -> String {
    format!("{plugin} was {} at {at:.0}: {why}", if *promoted { "promoted" } else { "withdrawn" })
}

fn runs_as_canary(host: &PipelineStatus, id: Uuid) -> bool {
    host.plugins
        .iter()
        .flat_map(|plugin| &plugin.swap)
        .any(|swap| swap.id == Some(id) && swap.canary_percent.is_some())
}

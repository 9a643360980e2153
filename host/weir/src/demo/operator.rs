//! The demo's operator, who does what `weir swap`, `weir rollback` and `weir journal` would.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use weir_api::{ControlError, Intent, SwapRequest};
use weir_engine::control::{Command, Role};
use weir_runtime::control::{Control, commands, swap};
use weir_store::JournalQuery;

use weir_config::plugin::Builtin;
use weir_runtime::plugins::builtin;

use super::{
    orders::{Order, TOPIC},
    stage::{Log, PIPELINE},
};

/// Far more than the demo writes.
const JOURNAL_ENTRIES: usize = 10_000;

pub struct Operator(pub Arc<Control>);

impl Operator {
    /// Background orders are dropped when `patience` late, and normal ones are deferred at twice that.
    pub async fn start_shedding(&self, patience: Duration) -> Result<()> {
        let thresholds = [("shed.drop_after", patience), ("shed.defer_after", 2 * patience)];
        let settings =
            thresholds.map(|(key, late)| (key.to_owned(), format!("{}ms", late.as_millis()).into()));
        let request = SwapRequest {
            role: Role::Policy,
            name: Some(Builtin::Shed.to_string()),
            settings: settings.into(),
            canary: None,
            lasts: None,
            dry_run: false,
            shadow: None,
            signature: None,
        };
        swap::swap(
            &self.0,
            PIPELINE,
            request,
            Some(builtin::bytes(Builtin::Shed).into()),
            intent("the shop cannot keep up"),
        )
        .await?;
        Ok(())
    }

    /// Says whether there was a swap to undo: a visitor at the dashboard may have been first.
    pub async fn roll_back(&self, role: Option<Role>, reason: &str) -> Result<bool> {
        match commands::give(&self.0, PIPELINE, Command::Rollback { role, expected: None }, intent(reason))
            .await
        {
            Err(ControlError::Refused(_)) => Ok(false),
            result => Ok(result.map(|_| true)?),
        }
    }

    /// Undoes what a visitor has done that would keep the last orders from the shop.
    pub async fn undo_visitors_commands(&self) -> Result<()> {
        let reason = "the demo is ending";
        while self.roll_back(None, reason).await? {}
        let hosts = self.0.status.fleet().await.hosts;
        if hosts.iter().flat_map(|host| &host.pipelines).any(|pipeline| pipeline.paused) {
            commands::give(&self.0, PIPELINE, Command::Resume, intent(reason)).await?;
        }
        Ok(())
    }

    /// The orders of `log` that lie in the journal's ranges.
    pub async fn dropped(&self, log: &Log) -> Result<Vec<Order>> {
        let fleet = self.0.fleet();
        let mut orders = Vec::new();
        for entry in
            fleet.journal(&JournalQuery { pipeline: None, since: None, limit: JOURNAL_ENTRIES }).await?
        {
            let mut after = None;
            loop {
                let (ranges, next) = fleet.dropped(entry.id, after).await?;
                for range in ranges {
                    for offset in range.from..range.to {
                        let order = log.get(&(range.partition, offset)).filter(|_| range.topic == TOPIC);
                        orders.push(*order.context("the journal names an order that no policy saw")?);
                    }
                }
                after = next;
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(orders)
    }
}

fn intent(reason: &str) -> Intent {
    Intent { by: "demo".to_owned(), reason: Some(reason.to_owned()) }
}

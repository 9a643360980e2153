//! What a host does unasked. Each operation on the store serves all the pipelines.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::sleep;
use tracing::debug;
use weir_core::Level;

use crate::{
    control::{Control, give_automatic_commands, watch_budgets, watch_for_neighbours},
    health::Pulse,
    insight::playbooks,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

/// Runs until it is dropped.
pub async fn run(control: Arc<Control>, pulse: Arc<Pulse>) -> anyhow::Result<()> {
    tokio::join!(
        poll_orders(&control),
        control.status.run(),
        pulse.keep(),
        prune(&control),
        share_pressure(&control),
        tend_backlogs(&control),
        watch_for_neighbours(&control.services, &control.pipelines),
        watch_budgets(|| control.pipelines.all()),
        playbooks::run(&control),
        control.broker_watch.keep(&control.services),
    );
    Ok(())
}

async fn poll_orders(control: &Control) {
    loop {
        let pipelines = control.pipelines.all();
        control.orders.synchronize(&pipelines).await;
        for pipeline in pipelines {
            give_automatic_commands(control, &pipeline, None).await;
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn tend_backlogs(control: &Control) {
    let mut watch = control.status.watch();
    while let Some(fleet) = watch.next().await {
        for pipeline in control.pipelines.all() {
            give_automatic_commands(control, &pipeline, Some(&fleet)).await;
        }
    }
}

async fn prune(control: &Control) {
    loop {
        sleep(PRUNE_INTERVAL).await;
        if let Err(error) = control.orders.prune_store(&control.pipelines.all()).await {
            debug!(%error, "cannot prune the store");
        }
    }
}

/// The host that owns a deferred partition may not be the one that is pressed.
async fn share_pressure(control: &Control) {
    let (mut watch, mut deferrals_seen) = (control.status.watch(), HashMap::new());
    while let Some(fleet) = watch.next().await {
        let before = std::mem::take(&mut deferrals_seen);
        for pipeline in control.pipelines.all() {
            let Some(driver) = pipeline.driver() else { continue };
            for (host, status) in
                fleet.live_members(pipeline.name()).filter(|(it, _)| it.host != control.host())
            {
                let (key, deferrals) =
                    ((host.host.clone(), status.name.clone()), status.engine.counters.deferred);
                if status.engine.level != Level::Green
                    || before.get(&key).is_some_and(|seen| *seen < deferrals)
                {
                    driver.hold_returns();
                }
                deferrals_seen.insert(key, deferrals);
            }
        }
    }
}

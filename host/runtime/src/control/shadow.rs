//! Runs a candidate on the handler's own calls, and reports how it differs. Nothing that it asks leaves the host.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until, timeout_at};
use weir_api::ControlError;
use weir_core::Contacts;
use weir_engine::control::Choice;
use weir_insight::shadow::{Conduct, Counterparts, REST_PER_WORK, Report, Secrets};
use weir_sandbox::{CallContext, Exchange, Handler, Reply, Tape};

use super::managed::ManagedPipeline;
use crate::pipeline::RecordedCall;

/// The request that asks for it waits that long.
pub const LONGEST: Duration = Duration::from_mins(3);
const NO_COUNTERPART: &str = "a shadow sends nothing, and the handler made no such request";

pub(super) async fn run(
    pipeline: &ManagedPipeline,
    plugin: &Choice,
    bytes: Option<Arc<[u8]>>,
    lasts: Duration,
) -> Result<Report, ControlError> {
    let refused = |why: &str| ControlError::Refused(why.to_owned());
    let driver =
        pipeline.driver().ok_or_else(|| refused("this host does not run the pipeline; see `weir status`"))?;
    let mut calls =
        driver.calls.open().ok_or_else(|| refused("another shadow runs on this host; wait for it"))?;
    let at_start = pipeline.in_force.borrow().plugins.handler.init_exchanges().to_vec();
    let candidate = pipeline.loader.shadow(plugin, bytes, replaying_for_ever(at_start)).await;
    let candidate = candidate.map_err(|error| refused(&format!("{} is refused: {error:#}", plugin.name)))?;

    let secrets = Secrets::new(&pipeline.renewed.lock().settings.1);
    let (end, mut report) = (Instant::now() + lasts, Report::default());
    while Instant::now() < end
        && let Ok(Some(call)) = timeout_at(end, calls.next()).await
    {
        let began = Instant::now();
        compare(&candidate, call, &secrets, &mut report).await;
        sleep_until(end.min(Instant::now() + began.elapsed() * REST_PER_WORK)).await;
    }
    Ok(report)
}

async fn compare(candidate: &Handler, call: RecordedCall, secrets: &Secrets, report: &mut Report) {
    let RecordedCall { deliveries, outcomes, computing, exchanges: Some(exchanges) } = call else {
        return report.too_large += 1;
    };
    let effects = |exchanges: &[Exchange]| Vec::from_iter(exchanges.iter().map(|it| it.effect.clone()));
    let usual = Conduct { outcomes: Ok(outcomes), effects: effects(&exchanges), computing };
    let mut counterparts = Counterparts::among(usual.effects.clone());
    let tape = Tape::new(move |effect| Some(reply(&exchanges, counterparts.take(effect), effect)));
    let context = CallContext { transaction: None, tape: Some(&tape) };
    let handled = candidate.call_noting(&deliveries, context, &mut Contacts::default()).await;
    let computing = handled.as_ref().map(|handled| handled.busy).unwrap_or_default();
    let outcomes =
        handled.map(|handled| handled.outcomes).map_err(|fault| fault.reason().detail().to_owned());
    let tried = match tape.take() {
        Some(exchanges) => Conduct { outcomes, effects: effects(&exchanges), computing },
        None => Conduct { outcomes: Err("it asks for far more".to_owned()), effects: Vec::new(), computing },
    };
    let ids = Vec::from_iter(deliveries.iter().map(|delivery| delivery.message.id.to_string()));
    report.add(&ids, &secrets.hide_in(usual), &secrets.hide_in(tried));
}

/// For `init`, which each instance runs anew.
fn replaying_for_ever(exchanges: Vec<Exchange>) -> Arc<Tape> {
    Tape::new(move |effect| {
        let mut counterparts = Counterparts::among(exchanges.iter().map(|it| it.effect.clone()));
        Some(reply(&exchanges, counterparts.take(effect), effect))
    })
}

fn reply(exchanges: &[Exchange], counterpart: Option<usize>, effect: &weir_core::Effect) -> Reply {
    let known = counterpart.and_then(|place| exchanges[place].reply.clone());
    known.unwrap_or_else(|| Reply::empty(effect.kind, NO_COUNTERPART))
}

//! Swaps a plugin. The new one is compiled, linked and started beside the old before anything is stored.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use weir_api::{Change, ControlError, Intent, PipelineStatus, SwapRequest};
use weir_config::plugin::Builtin;
use weir_core::{Delivery, Pressure, Priority, PriorityRule};
use weir_engine::{
    Steering,
    control::{Command, NewSwap, Role},
};
use weir_sandbox::{Digest, Policy};

use super::{
    Control,
    commands::{ALL_CRITICAL, await_hosts},
    managed::ManagedPipeline,
    shadow,
};
use crate::plugins::{Plugin, builtin};

/// How long a dry run watches for arrivals, beside what is in the window.
const SAMPLE_TIME: Duration = Duration::from_secs(1);
const DRY_RUN_BATCH: usize = 256;

pub async fn swap(
    control: &Control,
    name: &str,
    request: SwapRequest,
    bytes: Option<Arc<[u8]>>,
    intent: Intent,
) -> Result<Change, ControlError> {
    let pipeline = control.pipelines.get(name)?;
    let new = resolve(&pipeline, &request, bytes.as_deref())?;
    new.check()?;
    if let Some(lasts) = request.shadow {
        let shadow = Some(shadow::run(&pipeline, &new.plugin, bytes, lasts).await?);
        let warnings = pipeline.loader.unknown_settings(new.keys_set.iter());
        return Ok(Change {
            summary: format!("shadow of {}", new.plugin.label()),
            warnings,
            shadow,
            ..Change::default()
        });
    }
    // Held to the end, so that this host switches to the very instance that was tried.
    let candidate = pipeline.loader.load(new.role, &new.plugin, bytes.clone()).await.map_err(|error| {
        ControlError::Refused(format!("{} is refused, and nothing has changed: {error:#}", new.plugin.name))
    })?;
    let mut preview = preview(&pipeline, &new, &candidate, request.dry_run).await?;
    if request.dry_run {
        return Ok(preview);
    }
    // New settings for a built-in plugin must find its bytes after an upgrade too.
    let carried = Builtin::named(&new.plugin.name).ok().map(builtin::bytes);
    let carried = carried.filter(|bytes| Digest::of(bytes).to_string() == new.plugin.digest);
    if let Some(bytes) = bytes.or_else(|| carried.map(Arc::from)) {
        control.fleet().put_plugin(&new.plugin.digest, bytes).await?;
    }
    let (role, ends) = (new.role, new.lasts.and_then(|lasts| Timestamp::now().checked_add(lasts).ok()));
    let ended_canary = pipeline.in_force.borrow().plan.canary.clone().filter(|_| role == Role::Handler);
    let receipt = control.orders.submit(&pipeline, Command::Swap(new), intent).await?;
    if let Some(canary) = ended_canary {
        control.fleet().follow_up(canary.id, "this canary was ended by another swap").await.ok();
    }
    let (at, id) = (receipt.at, receipt.key);
    let objection = |status: &PipelineStatus| {
        let runs_it =
            status.plugins.iter().filter_map(|plugin| plugin.swap.as_ref()).any(|swap| swap.at == at);
        (!runs_it && ends.is_none_or(|end| Timestamp::now() < end))
            .then(|| format!("is configured with another {}, and keeps it", role.key()))
    };
    let mut change = await_hosts(control, &pipeline, receipt, objection).await;
    change.warnings.append(&mut preview.warnings);
    Ok(Change { swap: Some(id), ..change })
}

/// New bytes start from the file's settings. Without bytes, the running plugin keeps what it was given before.
fn resolve(
    pipeline: &ManagedPipeline,
    request: &SwapRequest,
    bytes: Option<&[u8]>,
) -> Result<NewSwap, ControlError> {
    let (role, files) = (request.role, pipeline.loader.files());
    let (mut plugin, based_on) = match bytes {
        Some(bytes) => {
            let name = request.name.clone().unwrap_or_else(|| "the plugin".to_owned());
            let admitted = pipeline.loader.admit(name.clone(), bytes, request.signature.as_deref());
            let refused = |error| {
                ControlError::Refused(format!("{name} is refused, and nothing has changed: {error:#}"))
            };
            (admitted.map_err(refused)?, None)
        }
        None if request.settings.is_empty() => {
            return Err(ControlError::Refused("nothing to swap; give a plugin or a setting".to_owned()));
        }
        None => {
            let running =
                pipeline.in_force.borrow().desired.plugin_of(role, &files, Timestamp::now()).cloned();
            let missing =
                || ControlError::Refused(format!("the pipeline has no {}; give a plugin", role.key()));
            (running.as_ref().ok_or_else(missing)?.as_built(files.get(&role)), running)
        }
    };
    plugin.settings.extend(request.settings.clone());
    Ok(NewSwap {
        role,
        plugin,
        replaces: files.get(&role).map(|file| file.release().clone()),
        replaces_source: files.get(&role).and_then(|file| file.source.clone()),
        based_on,
        keys_set: request.settings.keys().cloned().collect(),
        canary: request.canary,
        lasts: request.lasts,
    })
}

/// The warnings, and in a dry run of a policy what it would decide.
async fn preview(
    pipeline: &ManagedPipeline,
    new: &NewSwap,
    candidate: &Plugin,
    is_dry_run: bool,
) -> Result<Change, ControlError> {
    let (plan, policy) = (pipeline.in_force.borrow().plan.clone(), candidate.policy());
    let (pressure, sample) = match pipeline.driver().filter(|_| policy.is_some()) {
        Some(driver) => driver.sample(if is_dry_run { SAMPLE_TIME } else { Duration::ZERO }).await,
        None => Default::default(),
    };
    let mut warnings = warnings(new.role, &plan.steering, &sample);
    warnings.extend(pipeline.loader.unknown_settings(new.keys_set.iter()));
    if new.role != Role::Policy {
        warnings.extend(pipeline.loader.ungranted_addresses(&new.plugin));
    }
    let ended_canary = plan.canary.iter().filter(|_| new.role == Role::Handler);
    warnings.extend(ended_canary.map(|canary| format!("this ends canary {}", canary.plugin.label())));
    let mut decisions = None;
    if let Some(policy) = policy.filter(|_| is_dry_run) {
        decisions = Some(count_decisions(&policy, &plan.steering, pressure, &sample).await?);
        warnings.extend(sample.is_empty().then(|| "no message was waiting or arrived".to_owned()));
    }
    Ok(Change { summary: format!("dry run: {}", new.describe()), warnings, decisions, ..Change::default() })
}

fn warnings(role: Role, steering: &Steering, sample: &[Delivery]) -> Vec<String> {
    let all_critical =
        !sample.is_empty() && sample.iter().all(|delivery| delivery.message.priority == Priority::Critical);
    let misses_field = |rule: &PriorityRule| {
        !sample.is_empty() && !sample.iter().any(|delivery| rule.finds_its_field(&delivery.message.record))
    };
    let warnings = [
        (
            steering.priority.as_ref().is_some_and(misses_field),
            "no message at hand has the priority rule's field, so those that it can read get its default class; names are case-sensitive",
        ),
        (role != Role::Handler && steering.priority.is_none(), ALL_CRITICAL),
        (
            steering.priority.is_some() && all_critical,
            "every message at hand is critical; check the priority rule",
        ),
        (
            role == Role::Policy && !steering.reorder,
            "reordering is not allowed, so what the policy defers runs; see `weir set --reorder`",
        ),
    ];
    warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()).collect()
}

async fn count_decisions(
    policy: &Policy,
    steering: &Steering,
    pressure: Pressure,
    sample: &[Delivery],
) -> Result<BTreeMap<String, BTreeMap<String, u64>>, ControlError> {
    let mut counts = BTreeMap::<String, BTreeMap<_, _>>::new();
    for batch in sample.chunks(DRY_RUN_BATCH) {
        let decisions = policy.decide(pressure, batch).await;
        let decisions = decisions.map_err(|fault| {
            ControlError::Refused(format!("the policy failed: {}", fault.reason().detail()))
        })?;
        for (Delivery { message, .. }, decision) in batch.iter().zip(decisions) {
            let decision = steering.allowed(message, decision).name().to_owned();
            *counts.entry(message.priority.to_string()).or_default().entry(decision).or_default() += 1;
        }
    }
    Ok(counts)
}

//! Swaps a plugin. The new one is compiled, linked and started beside the old before anything is stored.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use jiff::Timestamp;
use weir_api::{Change, ControlError, Intent, PipelineStatus, Role, SwapRequest};
use weir_core::{Delivery, Pressure, Priority, PriorityRule};
use weir_engine::Steering;
use weir_sandbox::{Digest, Policy};

use super::{
    Control,
    follower::Follower,
    levers::{Choice, Swap},
};

pub(super) const ALL_CRITICAL: &str = "every message is critical, so none can be degraded; give the pipeline a priority rule, in the file or with `weir set`";
const LIFETIMES_MS: RangeInclusive<u64> = 1..=365 * 24 * 3_600_000;
const MOST_SETTINGS_BYTES: usize = 16 << 10;
/// How long a dry run watches for arrivals, beside what is in the window.
const SAMPLE_TIME: Duration = Duration::from_secs(1);
const DRY_RUN_BATCH: usize = 256;

impl Control {
    pub async fn swap(
        &self,
        pipeline: &str,
        request: SwapRequest,
        bytes: Option<Arc<[u8]>>,
        intent: Intent,
    ) -> Result<Change, ControlError> {
        let follower = self.follower(pipeline)?;
        check(&request).map_err(ControlError::Refused)?;
        let (role, plugin) = (request.role, choose(&follower, &request, bytes.as_deref())?);

        // Held to the end, so that this host switches to the very instance that was tried.
        let mut candidate = follower.applied.borrow().clone();
        let loaded = follower.loader.cast(&mut candidate.plugins, role, Some(&plugin), bytes.clone()).await;
        loaded.map_err(|error| {
            ControlError::Refused(format!("{} is refused, and nothing has changed: {error:#}", plugin.name))
        })?;
        let steering = candidate.steering(&follower.config);
        let policy = candidate.plugins.policy.clone().filter(|_| role == Role::Policy);
        let (pressure, sample) = match policy {
            Some(_) => {
                follower.pipeline.sample(if request.dry_run { SAMPLE_TIME } else { Duration::ZERO }).await
            }
            None => Default::default(),
        };
        let mut warnings = warnings(role, &steering, &sample);
        warnings.extend(follower.loader.unknown_settings(request.settings.keys()));
        if role != Role::Policy {
            warnings.extend(follower.loader.ungranted_addresses(&plugin));
        }
        let ended_trial = candidate.canary.as_ref().filter(|_| role == Role::Handler);
        warnings.extend(
            ended_trial.map(|canary| format!("this ends the trial of canary {}", canary.plugin.label())),
        );
        let summary = describe(&request, &plugin);
        if request.dry_run {
            let decisions = match policy {
                Some(policy) => Some(count_decisions(&policy, &steering, pressure, &sample).await?),
                None => None,
            };
            warnings.extend(
                (decisions.is_some() && sample.is_empty())
                    .then(|| "no message was waiting or arrived".to_owned()),
            );
            return Ok(Change {
                summary: format!("dry run: {summary}"),
                warnings,
                decisions,
                ..Change::default()
            });
        }

        if let Some(bytes) = bytes {
            self.fleet().put_plugin(&plugin.digest, bytes).await?;
        }
        let entry = self.entry(pipeline, "swap", summary.clone(), intent);
        let swap = Swap {
            id: entry.key,
            role,
            overrides: follower.loader.files().get(&role).map(|file| file.digest.clone()),
            plugin,
            canary: request.canary,
            at: entry.at,
            until: request.for_ms.map(|ms| Timestamp::now() + Duration::from_millis(ms)),
            by: entry.by.clone(),
            reason: entry.reason.clone(),
        };
        let push = |levers: &mut super::levers::Levers| {
            levers.push(swap.clone());
            Ok(summary.clone())
        };
        let written = self.write(entry, push).await?;
        if let Some(canary) = ended_trial {
            self.fleet().follow_up(canary.id, "its trial was ended by another swap").await.ok();
        }
        let objection = |status: &PipelineStatus| {
            let runs_it = status
                .plugins
                .iter()
                .any(|plugin| plugin.swap.as_ref().is_some_and(|other| other.at == swap.at));
            (!runs_it && !swap.has_expired(Timestamp::now()))
                .then(|| format!("is configured with another {}, and keeps it", role.key()))
        };
        let mut change = self.await_hosts(&follower, written, objection).await;
        change.warnings.append(&mut warnings);
        Ok(change)
    }
}

fn check(request: &SwapRequest) -> Result<(), String> {
    Err(match request.canary {
        Some(_) if request.role != Role::Handler => {
            "only a handler can be a canary; try a policy with a dry run".to_owned()
        }
        Some(canary) if !(canary.percent > 0.0 && canary.percent < 100.0) => {
            "a canary's share lies between 0% and 100%".to_owned()
        }
        Some(canary) if canary.outcomes == 0 => "a canary needs at least one outcome".to_owned(),
        _ if request.for_ms.is_some_and(|ms| !LIFETIMES_MS.contains(&ms)) => {
            "a swap lasts from 1ms to 365 days".to_owned()
        }
        _ => return Ok(()),
    })
}

/// New bytes start from the file's settings. Without bytes, the running plugin keeps what it was given before.
fn choose(follower: &Follower, request: &SwapRequest, bytes: Option<&[u8]>) -> Result<Choice, ControlError> {
    let mut choice = match bytes {
        Some(bytes) => {
            let name = request.name.clone().unwrap_or_else(|| "the plugin".to_owned());
            Choice { name, digest: Digest::of(bytes).to_string(), settings: BTreeMap::new() }
        }
        None if request.settings.is_empty() => {
            return Err(ControlError::Refused("nothing to swap; give a plugin or a setting".to_owned()));
        }
        None => {
            let swapped = follower.applied.borrow().swaps.get(&request.role).map(|swap| swap.plugin.clone());
            let running = swapped.or_else(|| follower.loader.files().get(&request.role).cloned());
            running.ok_or_else(|| {
                ControlError::Refused(format!("the pipeline has no {}; give a plugin", request.role.key()))
            })?
        }
    };
    choice.settings.extend(request.settings.clone());
    let sizes = choice.settings.iter().map(|(key, value)| key.len() + value.to_string().len());
    if sizes.sum::<usize>() > MOST_SETTINGS_BYTES {
        let refusal = format!(
            "a swap's settings take at most {MOST_SETTINGS_BYTES} bytes, with those that it inherits"
        );
        return Err(ControlError::Refused(refusal));
    }
    Ok(choice)
}

fn describe(request: &SwapRequest, plugin: &Choice) -> String {
    let mut summary = format!("{} is {}", request.role.key(), plugin.label());
    // Values stay out of the journal: they may be secrets.
    if !request.settings.is_empty() {
        summary += &format!(", with {} set", request.settings.keys().cloned().collect::<Vec<_>>().join(", "));
    }
    if let Some(canary) = request.canary {
        summary += &format!(", on trial with {}% of the keys", canary.percent);
    }
    if let Some(ms) = request.for_ms {
        summary += &format!(", for {}", humantime::format_duration(Duration::from_millis(ms)));
    }
    summary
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

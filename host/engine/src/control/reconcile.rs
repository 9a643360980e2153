//! What a host runs, given its orders and what it has loaded so far.
//!
//! A plugin may have been swapped out for doing harm. So it stays in its role only while the next one is
//! loading, and only if the pipeline was running anyway. Nothing starts or resumes on it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use weir_core::{MessageId, Mode};

use super::{
    configured::Configured,
    desired::{Desired, ModeChoice, Skip},
    orders::Unknown,
    plugin::{CanaryTerms, Choice, Role, Swap},
};
use crate::{Canary, SkipOrder, Steering};

/// What the host's I/O has achieved so far.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// A plugin that is not here is still loading. One that failed stays here while it is tried again.
    pub plugins: Vec<(Role, Choice, Result<(), String>)>,
    /// Whether the topics for deferred messages are there and read. `None` until that has been tried.
    pub deferred_topics: Option<Result<(), String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub plugin: Choice,
    /// `None` for the file's plugin.
    pub swap: Option<Swap>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The plugins that get the calls. All are loaded.
    pub roles: BTreeMap<Role, Assignment>,
    pub canary: Option<Swap>,
    pub steering: Steering,
    /// What the host must have loaded, or load. It can let go of the rest.
    pub plugins_needed: Vec<(Role, Choice)>,
    pub needs_deferred_topics: bool,
    /// Nothing that the orders ask for is still under way.
    pub is_settled: bool,
    /// Why what runs is not what was ordered.
    pub problem: Option<String>,
    pub waits_for_orders: bool,
}

impl Plan {
    /// Runs nothing.
    pub fn idle(config: &Configured) -> Self {
        Self {
            roles: BTreeMap::new(),
            canary: None,
            steering: Steering { paused: true, ..config.steering.clone() },
            plugins_needed: Vec::new(),
            needs_deferred_topics: false,
            is_settled: true,
            problem: None,
            waits_for_orders: false,
        }
    }

    /// A host that cannot run a pipeline must not take partitions from those that can.
    pub fn may_join(&self) -> bool {
        self.is_settled && self.roles.contains_key(&Role::Handler)
    }

    /// `None` while it is loading.
    fn need(&mut self, role: Role, plugin: &Choice, what: &str, loaded: &Loaded) -> Option<bool> {
        self.plugins_needed.push((role, plugin.clone()));
        let found = loaded.plugins.iter().find(|(its_role, it, _)| *its_role == role && it == plugin);
        self.is_settled &= found.is_some();
        let (.., result) = found?;
        if let Err(cause) = result {
            self.problem.get_or_insert_with(|| format!("cannot load the {what}: {cause}"));
        }
        Some(result.is_ok())
    }
}

/// `before` is the plan in force.
pub fn reconcile(
    config: &Configured,
    desired: Result<&Desired, &Unknown>,
    loaded: &Loaded,
    before: &Plan,
    now: Timestamp,
) -> Plan {
    let mut plan = Plan::idle(config);
    let desired = match desired {
        Ok(desired) => desired,
        Err(unknown) => {
            return Plan { problem: Some(waits_for_orders(unknown, config)), waits_for_orders: true, ..plan };
        }
    };
    let desired = &mut desired.clone();
    desired
        .swaps
        .iter_mut()
        .for_each(|swap| swap.plugin = swap.plugin.as_built(config.plugins.get(&swap.role)));
    let was_running = !before.steering.paused && !desired.paused;
    let mut must_wait = false;
    for role in Role::ALL {
        let Some(plugin) = desired.plugin_of(role, &config.plugins, now) else { continue };
        match plan.need(role, plugin, role.key(), loaded) {
            Some(true) => {
                let swap = desired.swap_of(role, &config.plugins, now).cloned();
                plan.roles.insert(role, Assignment { plugin: plugin.clone(), swap });
            }
            Some(false) => {}
            None => {
                must_wait |= !was_running;
                if let Some(old) = before.roles.get(&role) {
                    plan.plugins_needed.push((role, old.plugin.clone()));
                    plan.roles.insert(role, old.clone());
                }
            }
        }
    }
    if !plan.roles.contains_key(&Role::Handler) {
        must_wait = true;
        plan.problem =
            plan.problem.map(|problem| format!("{problem}; nothing runs here until it loads, or a rollback"));
    }
    let canary = desired.canary(&config.plugins, now);
    plan.canary = canary.filter(|it| plan.need(it.role, &it.plugin, "canary", loaded) == Some(true)).cloned();

    plan.steering = steering(config, desired, &plan, now);
    plan.steering.paused |= must_wait;
    plan.needs_deferred_topics = plan.steering.reorder;
    if plan.needs_deferred_topics {
        plan.is_settled &= loaded.deferred_topics.is_some();
        plan.steering.reorder = loaded.deferred_topics == Some(Ok(()));
        if let Some(Err(cause)) = &loaded.deferred_topics {
            plan.problem.get_or_insert_with(|| format!("cannot defer: {cause}"));
        }
    }
    plan
}

fn waits_for_orders(unknown: &Unknown, config: &Configured) -> String {
    match unknown {
        Unknown::NeverRead => format!(
            "{unknown}, so it does not know of a pause or a swap, and runs nothing. To run it by its file \
             until the store answers, give this host `weir resume {} --without-store`",
            config.name
        ),
        Unknown::Unreadable(_) => format!("nothing runs here, since {unknown}"),
    }
}

fn steering(config: &Configured, desired: &Desired, plan: &Plan, now: Timestamp) -> Steering {
    let skips = desired.skips.iter().map(|skip| (skip, false));
    let skips = skips.chain(desired.skips_to_dead_letters.iter().map(|skip| (skip, true)));
    let order = |(skip, to_dead_letters): (&Skip, bool)| {
        (skip.until > now).then(|| SkipOrder {
            id: MessageId(skip.id),
            topic: skip.topic.clone(),
            offset: skip.offset,
            to_dead_letters,
        })
    };
    Steering {
        paused: desired.paused,
        mode: match desired.mode {
            Some(ModeChoice::Normal) => Some(Mode::Normal),
            Some(ModeChoice::Degraded) => Some(Mode::Degraded),
            Some(ModeChoice::Auto) | None => None,
        },
        has_policy: plan.roles.contains_key(&Role::Policy),
        has_degraded_handler: plan.roles.contains_key(&Role::DegradedHandler),
        canary: plan.canary.as_ref().and_then(|swap| {
            let CanaryTerms { percent, outcomes } = swap.canary?;
            Some(Canary { id: swap.id.as_u128(), share: percent / 100.0, outcomes })
        }),
        deferred_up_to_ms: match desired.deferred_released_at {
            _ if !config.deferred_return_is_manual => i64::MAX,
            released => released.map_or(i64::MIN, Timestamp::as_millisecond),
        },
        accepted_at_ms: desired.accepted_at.map(Timestamp::as_millisecond),
        backlog: desired.backlog.strategy,
        purges: desired.backlog.purges.clone(),
        skips: skips.filter_map(order).collect(),
        ..desired.overrides.steer(&config.steering)
    }
}

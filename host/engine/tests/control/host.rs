//! One host's control plane, with its I/O played by the world, and the checks of what it runs.

use std::time::Duration;

use jiff::Timestamp;
use weir_core::Mode;
use weir_engine::{
    Steering,
    control::{
        Choice, Configured, Desired, Document, Loaded, ModeChoice, Orders, Plan, Role, Unknown, reconcile,
    },
};

use crate::oracle::{History, Intent};

const CONCURRENCY: usize = 64;

/// What 0.1.0 did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    ResumesBeforeLoading,
    RunsWithoutReadingTheStore,
    ForgetsLocalChanges,
}

pub struct Host {
    pub orders: Orders,
    pub plan: Plan,
    pub loaded: Loaded,
    pub reaches_store: bool,
    /// How far its clock is ahead.
    pub skew: Duration,
    /// What it has read from the store, and what it was told and could not store.
    pub read: Option<History>,
    pub told: History,
    pub may_run_blind: bool,
    version: u64,
    /// Worked out again only when the orders have changed, which saves most of a run's time.
    desired: (Orders, Result<Desired, Unknown>),
    bug: Option<Bug>,
}

pub fn plugin(name: &str) -> Choice {
    Choice { name: name.to_owned(), digest: name.to_owned(), ..Choice::default() }
}

pub fn config() -> Configured {
    Configured {
        name: "orders".to_owned(),
        steering: Steering::new(CONCURRENCY),
        plugins: [(Role::Handler, plugin("file"))].into(),
        deferred_return_is_manual: false,
        has_retry_topics: false,
        has_backlog_thresholds: false,
        lacks_log: None,
    }
}

impl Host {
    pub fn new(skew: Duration, reaches_store: bool, bug: Option<Bug>) -> Self {
        Self {
            orders: Orders::default(),
            plan: Plan::idle(&config()),
            loaded: Loaded::default(),
            reaches_store,
            skew,
            read: None,
            told: History::default(),
            may_run_blind: false,
            version: 0,
            desired: (Orders::default(), Err(Unknown::NeverRead)),
            bug,
        }
    }

    pub fn restart(&mut self) {
        self.orders = serde_json::from_str(&serde_json::to_string(&self.orders).unwrap()).unwrap();
        (self.plan, self.loaded) = (Plan::idle(&config()), Loaded::default());
    }

    pub fn learn(&mut self, document: &Document, history: &History) {
        let is_new = std::mem::replace(&mut self.version, document.version) != document.version;
        if is_new && self.bug == Some(Bug::ForgetsLocalChanges) {
            self.orders = Orders::default();
        }
        self.orders.learn(document.clone());
        self.read = Some(history.clone());
    }

    pub fn knows(&self) -> History {
        self.read.clone().unwrap_or_default().with(&self.told)
    }

    pub fn desired(&self) -> Option<&Desired> {
        self.desired.1.as_ref().ok()
    }

    pub fn is_loading(&self, role: Role, plugin: &Choice) -> bool {
        self.loaded.plugins.iter().all(|(its_role, it, _)| (*its_role, it) != (role, plugin))
    }

    pub fn reconcile_and_check(&mut self, config: &Configured, now: Timestamp) -> Result<(), String> {
        if self.desired.0 != self.orders {
            self.desired = (self.orders.clone(), self.orders.desired(config));
        }
        let (nothing, mut before) = (Desired::default(), self.plan.clone());
        let desired = match self.bug {
            Some(Bug::RunsWithoutReadingTheStore) => Ok(self.desired.1.as_ref().unwrap_or(&nothing)),
            _ => self.desired.1.as_ref(),
        };
        before.steering.paused &= self.bug != Some(Bug::ResumesBeforeLoading);
        let plan = reconcile(config, desired, &self.loaded, &before, now + self.skew);
        let before = std::mem::replace(&mut self.plan, plan);
        let needed = &self.plan.plugins_needed;
        self.loaded
            .plugins
            .retain(|(role, plugin, _)| needed.iter().any(|it| (it.0, &it.1) == (*role, plugin)));
        self.check(&before, now + self.skew)
    }

    fn check(&self, before: &Plan, now: Timestamp) -> Result<(), String> {
        let (knows, steering) = (self.knows(), &self.plan.steering);
        if self.read.is_none() && !self.may_run_blind {
            let is_idle = steering.paused && !self.plan.may_join() && self.plan.problem.is_some();
            return ensure(is_idle, "a host that does not know its orders is not idle");
        }
        ensure(steering.paused || !knows.is_paused(), "a host runs through a pause")?;
        let concurrency =
            knows.last(|it| if let Intent::Concurrency(calls) = it { Some(*calls) } else { None });
        let rate = knows.last(|it| if let Intent::Rate(rate) = it { Some(*rate) } else { None });
        let mode = knows.last(|it| if let Intent::Mode(mode) = it { Some(*mode) } else { None });
        ensure(
            (steering.concurrency, steering.rate, steering.mode == Some(Mode::Degraded))
                == (
                    concurrency.flatten().unwrap_or(CONCURRENCY),
                    rate.flatten(),
                    mode == Some(ModeChoice::Degraded),
                ),
            "an override does not hold",
        )?;
        let mut can_run = !knows.is_paused();
        for role in [Role::Handler, Role::Policy] {
            let file = (role == Role::Handler).then(|| "file".to_owned());
            let wanted = knows.swap(Some(role), now).map(|(_, name)| name).or(file).map(|name| plugin(&name));
            let in_role = |plan: &Plan| plan.roles.get(&role).map(|it| it.plugin.clone());
            let is_loading = wanted.as_ref().is_some_and(|wanted| self.is_loading(role, wanted));
            let is_live_swap =
                is_loading && !before.steering.paused && in_role(before) == in_role(&self.plan);
            let has_failed = |(its_role, .., result): &(Role, Choice, Result<(), String>)| {
                *its_role == role && result.is_err()
            };
            let does_without = role == Role::Policy
                && in_role(&self.plan).is_none()
                && self.loaded.plugins.iter().any(has_failed);
            ensure(!does_without || self.plan.problem.is_some(), "a policy is missing, and nothing says so")?;
            let is_right = in_role(&self.plan) == wanted || does_without;
            ensure(steering.paused || is_right || is_live_swap, "a plugin runs that was swapped out")?;
            can_run &= is_right && !is_loading;
        }
        ensure(!(can_run && steering.paused), "a host stands still for no reason")
    }
}

pub fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

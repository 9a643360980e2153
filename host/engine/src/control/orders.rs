//! What one host knows of a pipeline's desired state.
//!
//! Every command waits here until the store has taken it, which is at once while the store is up. Meanwhile
//! it lies over the stored state, and changes only its own settings. If another host changed one of those
//! during an outage, the later command holds.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    apply::{apply, later, swap_to_undo},
    command::{Command, Order, Refusal, Withdrawal},
    configured::Configured,
    desired::Desired,
    document::Document,
};
use crate::backlog;

const MOST_PENDING: usize = 256;

/// A stored format: a host keeps it in its `data_dir`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// `None` until this host has read the store.
    stored: Option<Document>,
    /// Oldest first.
    pending: Vec<Pending>,
    /// An operator has told this host to go by its file until it has read the store.
    runs_without_store: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pending {
    order: Order,
    /// Its time, but later than every change of its settings that this host had seen, whatever the clocks say.
    rank: Timestamp,
    /// Of the stored state when it was given.
    seen_version: u64,
    summary: String,
}

/// Why a host does not know its orders.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("this host has never read the store")]
    NeverRead,
    #[error("the stored orders are not understood ({0}); upgrade this host")]
    Unreadable(String),
}

/// One compare-and-swap with all that is pending, so that the fleet never sees a state in between.
#[derive(Clone, Debug)]
pub struct Write {
    /// It replaces the version before it.
    pub document: Document,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub order: Order,
    /// What it did when it was given.
    pub summary: String,
    /// Why it no longer applies, if it does not.
    pub overtaken: Option<Refusal>,
}

impl Orders {
    /// From the copy that 0.1.0 kept. `restore` carries what was changed on this host alone.
    pub fn migrated(stored: Document, restore: Option<Order>) -> Self {
        let summary = "what was changed on this host while the store was out of reach".to_owned();
        let pending = Vec::from_iter(restore.map(|order| Pending {
            rank: order.at,
            seen_version: stored.version,
            order,
            summary,
        }));
        Self { stored: Some(stored), pending, runs_without_store: false }
    }

    /// Takes what the store holds now.
    pub fn learn(&mut self, stored: Document) {
        (self.stored, self.runs_without_store) = (Some(stored), false);
    }

    pub fn run_without_store(&mut self) -> Result<(), Refusal> {
        if self.stored.is_some() {
            return Err(
                "this host knows its orders, and does not wait for the store; leave out --without-store"
                    .into(),
            );
        }
        self.runs_without_store = true;
        Ok(())
    }

    pub fn runs_without_store(&self) -> bool {
        self.runs_without_store
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn desired(&self, config: &Configured) -> Result<Desired, Unknown> {
        if self.stored.is_none() && !self.runs_without_store {
            return Err(Unknown::NeverRead);
        }
        Ok(self.replay(config)?.0)
    }

    /// Puts the command in force on this host, and gives what it does, in words.
    pub fn submit(&mut self, mut order: Order, config: &Configured) -> Result<String, Refusal> {
        let (mut desired, _) = self.replay(config).map_err(|why| Refusal(why.to_string()))?;
        if self.stored.is_none() && order.command == Command::Resume {
            return self.take_back_pause(config);
        }
        let settings = order.command.settings();
        let seen = settings.iter().filter_map(|setting| desired.changed_at.get(*setting)).max();
        let rank = seen.map_or(order.at, |seen| order.at.max(later(*seen, Duration::from_nanos(1))));
        // By the time that the store takes it, the latest swap may be another.
        if let Command::Rollback { role, expected } = order.command {
            let swap = swap_to_undo(&desired, role, expected, config, order.at)?;
            order.command = Command::Withdraw { swap, cause: Withdrawal::Rollback };
        }
        let summary = apply(&mut desired, &order, config)?;
        let unstorable = |_| Refusal::from("the settings are nested too deep");
        self.stored.clone().unwrap_or_default().followed_by(&desired).map_err(unstorable)?;
        // So a pause always finds room.
        let is_switch = |order: &Order| matches!(order.command, Command::Pause | Command::Resume);
        if is_switch(&order) {
            self.pending.retain(|pending| !is_switch(&pending.order));
        } else if self.pending.len() >= MOST_PENDING {
            return Err(Refusal(format!("{MOST_PENDING} commands wait for the store; bring it back")));
        }
        self.pending.push(Pending { order, rank, seen_version: desired.version, summary: summary.clone() });
        Ok(summary)
    }

    /// `None` if nothing is pending, or the stored state is not known.
    pub fn next_write(&self, config: &Configured) -> Option<Write> {
        let stored = self.stored.as_ref().filter(|_| self.has_pending())?;
        let (desired, outcomes) = self.replay(config).ok()?;
        Some(Write { document: stored.followed_by(&desired).ok()?, outcomes })
    }

    /// The store has taken the [`next_write`](Self::next_write).
    pub fn written(&mut self, write: &Write) {
        self.pending.clear();
        self.learn(write.document.clone());
    }

    /// A host that has never read the store must not lift a pause that it has not seen.
    fn take_back_pause(&mut self, config: &Configured) -> Result<String, Refusal> {
        let pause = self.pending.iter().position(|pending| pending.order.command == Command::Pause);
        let pause = pause.ok_or_else(|| {
            Refusal(format!(
                "{}, so it knows of no pause to end; to run it by its file, use `weir resume {} --without-store`",
                Unknown::NeverRead,
                config.name
            ))
        })?;
        self.pending.remove(pause);
        Ok("the pause that was given on this host is taken back".to_owned())
    }

    fn replay(&self, config: &Configured) -> Result<(Desired, Vec<Outcome>), Unknown> {
        let stored = self.stored.as_ref().map_or(Ok(Desired::default()), Document::read);
        let mut desired = stored.map_err(|error| Unknown::Unreadable(error.to_string()))?;
        let outcomes = self.pending.iter().map(|pending| Outcome {
            overtaken: pending.lay_over(&mut desired, config).err(),
            order: pending.order.clone(),
            summary: pending.summary.clone(),
        });
        let outcomes = outcomes.collect();
        Ok((desired, outcomes))
    }
}

impl Pending {
    fn is_safe_after_unknown_changes(&self, desired: &Desired) -> bool {
        match &self.order.command {
            Command::Pause => true,
            Command::Swap(new) => {
                desired.swaps.iter().all(|swap| swap.role != new.role || swap.at <= self.order.at)
            }
            command => command.settings().is_empty(),
        }
    }

    /// It does no harm a second time, since a write that seemed to fail may have reached the store.
    fn lay_over(&self, desired: &mut Desired, config: &Configured) -> Result<(), Refusal> {
        let (mut order, settings) = (self.order.clone(), self.order.command.settings());
        if self.seen_version < desired.untracked_version && !self.is_safe_after_unknown_changes(desired) {
            return Err("a host of 0.1.0 has changed the pipeline since, perhaps this very setting".into());
        }
        let changed_at = |setting: &str| desired.changed_at.get(setting).copied();
        let is_settled = |setting: &str| changed_at(setting) >= Some(self.rank);
        if !settings.is_empty() && settings.iter().all(|setting| is_settled(setting)) {
            let is_stored = settings.iter().any(|setting| changed_at(setting) == Some(self.rank));
            return if is_stored {
                Ok(())
            } else {
                Err("a later command has changed the same setting".into())
            };
        }
        if let Command::Set { values, reset } = &mut order.command {
            *values = values.without(is_settled);
            reset.retain(|key| !is_settled(key));
        }
        let newer_plan = (order.command == Command::Backlog(None))
            .then(|| (desired.backlog.clone(), is_settled("backlog"), is_settled("purges")));
        apply(desired, &order, config)?;
        // Turning all off ends only what is older.
        match newer_plan {
            Some((plan, true, _)) => desired.backlog = backlog::Plan { purges: Vec::new(), ..plan },
            Some((plan, _, true)) => desired.backlog.purges = plan.purges,
            _ => {}
        }
        for setting in settings {
            let changed_at = desired.changed_at.entry(setting.to_owned()).or_insert(self.rank);
            *changed_at = self.rank.max(*changed_at);
        }
        Ok(())
    }
}

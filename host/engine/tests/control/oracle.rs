//! What the operators meant, worked out from the true order of their commands and with none of the code under test.

use jiff::Timestamp;
use uuid::Uuid;
use weir_engine::control::{ModeChoice, Role};

#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    Paused(bool),
    Mode(ModeChoice),
    Concurrency(Option<usize>),
    Rate(Option<f64>),
    Swap { id: Uuid, role: Role, plugin: String, until: Option<Timestamp> },
    Undo(Uuid),
}

/// Intents with their places in the true order, in the order in which they take effect.
#[derive(Clone, Debug, Default)]
pub struct History(Vec<(u64, Intent)>);

impl Intent {
    fn competes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Swap { role, .. }, Self::Swap { role: other, .. }) => role == other,
            (Self::Undo(one), Self::Undo(other)) => one == other,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl History {
    pub fn push(&mut self, place: u64, intent: Intent) {
        self.0.push((place, intent));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What comes late counts, unless something newer has been said about the same thing.
    pub fn with(&self, late: &Self) -> Self {
        let is_news = |(place, intent): &&(u64, Intent)| {
            !self.0.iter().any(|(other_place, other)| other_place >= place && other.competes_with(intent))
        };
        Self(self.0.iter().chain(late.0.iter().filter(is_news)).cloned().collect())
    }

    /// Says whether there was one.
    pub fn take_back_pause(&mut self) -> bool {
        self.0.extract_if(.., |(_, intent)| *intent == Intent::Paused(true)).count() > 0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn last<T>(&self, pick: impl Fn(&Intent) -> Option<T>) -> Option<T> {
        self.0.iter().rev().find_map(|(_, intent)| pick(intent))
    }

    pub fn is_paused(&self) -> bool {
        self.last(|it| if let Intent::Paused(paused) = it { Some(*paused) } else { None }).unwrap_or(false)
    }

    /// The latest swap in force, of one role or of any.
    pub fn swap(&self, of: Option<Role>, now: Timestamp) -> Option<(Uuid, String)> {
        self.last(|intent| {
            let Intent::Swap { id, role, plugin, until } = intent else { return None };
            let is_undone = self.0.iter().any(|(_, other)| *other == Intent::Undo(*id));
            (of.is_none_or(|of| of == *role) && !is_undone && until.is_none_or(|until| now < until))
                .then(|| (*id, plugin.clone()))
        })
    }
}

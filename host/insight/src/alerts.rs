//! When to tell people about a pipeline, and which host of a fleet tells them.
//!
//! Each kind of alert has a level, and green is resolved. Worse news goes at once. Any other waits for
//! `interval` after that alert's last notice, so a flapping condition makes a few notices an interval.
//!
//! The first host by name speaks. What it has said, and what the webhook has yet to take, travels in its heartbeat
//! and is kept in the store. So the next speaker neither repeats an alert nor forgets to send or resolve it, even
//! after all hosts were gone. Times are Unix milliseconds for that reason.
//!
//! Only worse news queues behind an unsent notice of its kind, so at most four of each kind wait.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use weir_core::Level;

use crate::doctor::{Cause, Diagnosis};

/// A host that has become the first waits this long for the former speaker to see so, and to beat once more.
const TAKEOVER: Duration = Duration::from_secs(3);
/// Better news must last this long, or `interval` if that is less: a rebalance hides trouble for a while.
const SETTLING: Duration = Duration::from_secs(30);
/// A yellow that only the doctor sees must last this long: a burst passes for a limit for a while.
const LASTING_YELLOW: Duration = Duration::from_secs(20);
/// The shares of the SLA and of the retention at which the oldest message's age is orange and red.
const SLA_SHARES: (f64, f64) = (0.5, 1.0);
const RETENTION_SHARES: (f64, f64) = (0.5, 0.8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Level,
    Sla,
    Retention,
    Breaker,
    DeadLetters,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub kinds: Vec<Kind>,
    pub interval: Duration,
}

/// A pipeline's whole group, now.
pub struct Sight<'a> {
    /// The playbook's, as far as the diagnosis agrees.
    pub level: Level,
    pub diagnosis: &'a Diagnosis,
    /// In the order of their names.
    pub members: Vec<Member<'a>>,
    /// The store is out of reach, so only this host is seen.
    pub is_partial: bool,
}

pub struct Member<'a> {
    pub host: &'a str,
    pub live: bool,
    pub breaker_is_open: bool,
    /// Since its pipeline started.
    pub dead_letters: u64,
    /// `None` on a host with no webhook, which cannot speak.
    pub standing: Option<&'a Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: Kind,
    pub level: Level,
    pub previous: Level,
    /// For dead letters, how many are new.
    pub count: Option<u64>,
}

/// What the fleet has said, and has yet to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// The highest is the latest.
    version: u64,
    told: BTreeMap<Kind, Told>,
    /// By host, for those that have any.
    dead_letters_seen: BTreeMap<String, u64>,
    dead_letters_untold: u64,
    /// Oldest first.
    unsent: Vec<Unsent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Unsent {
    kind: Kind,
    /// As it was worded when it was raised.
    alert: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Told {
    level: Level,
    at_ms: i64,
    better_since_ms: Option<i64>,
}

/// One pipeline's alerts on one host.
#[derive(Default)]
pub struct Watch {
    standing: Standing,
    first_since_ms: Option<i64>,
    troubled_since_ms: Option<i64>,
    knows_fleet: bool,
    is_speaker: bool,
    store: StoredCopy,
}

/// What a speaker knows of the standing in the store.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum StoredCopy {
    #[default]
    Unread,
    /// The host speaks without it meanwhile.
    Unreachable,
    Version(u64),
}

impl Watch {
    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Call it about once a second on every host. `word` turns a notice into what is to be sent.
    pub fn observe(
        &mut self,
        rules: &Rules,
        host: &str,
        sight: &Sight,
        now_ms: i64,
        mut word: impl FnMut(Notice) -> String,
    ) {
        let standings = sight.members.iter().filter_map(|member| member.standing);
        if let Some(latest) =
            standings.max_by_key(|it| it.version).filter(|it| it.version > self.standing.version)
        {
            self.standing = latest.clone();
        }
        self.is_speaker = self.speaks(host, sight, now_ms);
        let level = self.level(sight, now_ms);
        if !self.is_speaker {
            self.store = StoredCopy::Unread;
        } else if sight.is_partial {
            self.cannot_restore();
        }
        if self.store == StoredCopy::Unread {
            return;
        }
        self.standing.change(|standing| {
            standing.count_dead_letters(sight);
            // An alert of a kind that was since turned off still has to be resolved.
            let turned_off = standing.told.keys().filter(|kind| !rules.kinds.contains(kind));
            for kind in Vec::from_iter(rules.kinds.iter().chain(turned_off).copied()) {
                let notice = standing.review(kind, rules, sight, level, now_ms);
                standing.unsent.extend(notice.map(|notice| Unsent { kind, alert: word(notice) }));
            }
        });
    }

    /// What this host has to send, in order.
    pub fn unsent(&self) -> impl Iterator<Item = &str> {
        self.standing.unsent.iter().filter(|_| self.store != StoredCopy::Unread).map(|it| it.alert.as_str())
    }

    pub fn mark_sent(&mut self, alert: &str) {
        // A former speaker's change would compete with those of its successor.
        if self.is_speaker {
            self.standing.change(|standing| standing.unsent.retain(|it| it.alert != alert));
        }
    }

    /// A new speaker waits for [`Self::restore`] or [`Self::cannot_restore`].
    pub fn wants_restoring(&self) -> bool {
        self.is_speaker && !matches!(self.store, StoredCopy::Version(_))
    }

    pub fn restore(&mut self, mut stored: Standing) {
        if !self.wants_restoring() {
            return;
        }
        let was_unreachable = self.store == StoredCopy::Unreachable;
        self.store = StoredCopy::Version(stored.version);
        // Nobody has watched since, so a calm has to prove itself again.
        stored.told.values_mut().for_each(|told| told.better_since_ms = None);
        if was_unreachable {
            self.standing.merge(stored);
        } else if stored.version > self.standing.version {
            // No running host knew of it, so their counts have begun anew.
            if self.standing.version == 0 {
                stored.dead_letters_seen.clear();
            }
            self.standing = stored;
        }
    }

    pub fn cannot_restore(&mut self) {
        if self.wants_restoring() {
            self.store = StoredCopy::Unreachable;
        }
    }

    /// The standing, if this host has to write it to the store.
    pub fn unsaved(&self) -> Option<&Standing> {
        matches!(self.store, StoredCopy::Version(saved) if saved != self.standing.version)
            .then_some(&self.standing)
    }

    pub fn mark_saved(&mut self, saved: &Standing) {
        if let StoredCopy::Version(version) = &mut self.store {
            *version = saved.version;
        }
    }

    /// The diagnosis's, without what usually passes by itself.
    fn level(&mut self, Sight { level, diagnosis, .. }: &Sight, now_ms: i64) -> Level {
        let causes =
            diagnosis.findings().map(|finding| finding.cause).filter(|cause| *cause != Cause::Joining);
        let found = causes.map(Cause::level).max().unwrap_or_default();
        let is_troubled = found > Level::Green;
        self.troubled_since_ms = is_troubled.then(|| self.troubled_since_ms.unwrap_or(now_ms));
        let lasts = self.troubled_since_ms.is_some_and(|since| has_passed(LASTING_YELLOW, since, now_ms));
        if found >= Level::Orange || lasts { diagnosis.level.max(*level) } else { *level }
    }

    fn speaks(&mut self, host: &str, sight: &Sight, now_ms: i64) -> bool {
        // Without the store every host would take itself for the first, so the roles stay as they were.
        if !(sight.is_partial && self.knows_fleet) {
            let can_speak =
                |member: &&Member| member.host == host || (member.live && member.standing.is_some());
            let is_first = sight.members.iter().find(can_speak).is_some_and(|member| member.host == host);
            self.first_since_ms = is_first.then(|| self.first_since_ms.unwrap_or(now_ms));
        }
        self.knows_fleet |= !sight.is_partial;
        self.first_since_ms.is_some_and(|since| has_passed(TAKEOVER, since, now_ms))
    }
}

impl Standing {
    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.clone();
        change(self);
        self.version = before.version.saturating_add(u64::from(*self != before));
    }

    /// Of two standings that grew apart, each kind goes by the one that spoke of it last.
    fn merge(&mut self, other: Self) {
        if self.told.values().all(|told| told.at_ms == 0) {
            self.dead_letters_untold = self.dead_letters_untold.max(other.dead_letters_untold);
        }
        for (kind, told) in other.told {
            if self.told.get(&kind).is_none_or(|own| own.at_ms < told.at_ms) {
                self.told.insert(kind, told);
                self.unsent.retain(|it| it.kind != kind);
                self.unsent.extend(other.unsent.iter().filter(|it| it.kind == kind).cloned());
            }
        }
        self.version = self.version.max(other.version).saturating_add(1);
    }

    fn count_dead_letters(&mut self, sight: &Sight) {
        for Member { host, dead_letters, .. } in &sight.members {
            let seen = self.dead_letters_seen.insert((*host).to_owned(), *dead_letters).unwrap_or(0);
            // A lower count has begun anew.
            let new = dead_letters.checked_sub(seen).unwrap_or(*dead_letters);
            self.dead_letters_untold = self.dead_letters_untold.saturating_add(new);
        }
        let may_return = |host: &str| sight.is_partial || sight.members.iter().any(|it| it.host == host);
        self.dead_letters_seen.retain(|host, count| *count > 0 && may_return(host));
    }

    fn review(
        &mut self,
        kind: Kind,
        rules: &Rules,
        sight: &Sight,
        overall: Level,
        now_ms: i64,
    ) -> Option<Notice> {
        let level =
            if rules.kinds.contains(&kind) { self.level_of(kind, sight, overall) } else { Level::Green };
        let is_unsent = self.unsent.iter().any(|it| it.kind == kind);
        let told = self.told.entry(kind).or_default();
        let is_better = level < told.level && !sight.is_partial && sight.diagnosis.figures.lag.is_some();
        told.better_since_ms = is_better.then(|| told.better_since_ms.unwrap_or(now_ms));
        let has_settled =
            told.better_since_ms.is_some_and(|since| has_passed(SETTLING.min(rules.interval), since, now_ms));
        let has_more = kind == Kind::DeadLetters && level > Level::Green;
        let is_due =
            (has_settled || has_more) && !is_unsent && has_passed(rules.interval, told.at_ms, now_ms);
        if level <= told.level && !is_due {
            return None;
        }
        let previous = std::mem::replace(told, Told { level, at_ms: now_ms, better_since_ms: None }).level;
        let count = has_more.then(|| std::mem::take(&mut self.dead_letters_untold));
        Some(Notice { kind, level, previous, count })
    }

    fn level_of(&self, kind: Kind, sight: &Sight, overall: Level) -> Level {
        let Diagnosis { figures, outlook, .. } = sight.diagnosis;
        let by_share = |used: f64, (orange, red): (f64, f64)| match used {
            _ if used >= red => Level::Red,
            _ if used >= orange => Level::Orange,
            _ => Level::Green,
        };
        let by_age = |limit: Duration, shares| match limit.is_zero() {
            true => Level::Green,
            false => by_share(figures.oldest_age.div_duration_f64(limit), shares),
        };
        let only_if = |holds: bool, level| if holds { level } else { Level::Green };
        match kind {
            Kind::Level => overall,
            Kind::Sla => {
                // Every ripple "never clears" while it grows, so the playbook must think so too.
                let will_miss =
                    sight.level >= Level::Orange && outlook.as_ref().is_some_and(|it| !it.within_sla);
                by_age(figures.sla, SLA_SHARES).max(only_if(will_miss, Level::Orange))
            }
            Kind::Retention => by_age(figures.retention.unwrap_or_default(), RETENTION_SHARES)
                .max(by_share(figures.retention_bytes_used.unwrap_or_default(), RETENTION_SHARES)),
            Kind::Breaker => {
                only_if(sight.members.iter().any(|it| it.live && it.breaker_is_open), Level::Orange)
            }
            Kind::DeadLetters => only_if(self.dead_letters_untold > 0, Level::Yellow),
        }
    }
}

/// A clock that was set back must not silence the alerts until it has caught up.
fn has_passed(time: Duration, since_ms: i64, now_ms: i64) -> bool {
    u128::from(now_ms.abs_diff(since_ms)) >= time.as_millis()
}

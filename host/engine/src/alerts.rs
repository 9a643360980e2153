//! When to tell people about a pipeline, and which host of a fleet tells them.
//!
//! Each kind of alert has a level, and green is resolved. Worse news goes at once. Any other waits for
//! `interval` after that alert's last notice, so a flapping condition makes a few notices an interval.
//!
//! The first host by name speaks. What it has said travels in its heartbeat and every host copies it, so the
//! next speaker neither repeats an alert nor forgets to resolve it. Times are Unix milliseconds for that reason.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Level, doctor::Diagnosis};

/// A host that has become the first waits this long for the former speaker to see so, and to beat once more.
const TAKEOVER: Duration = Duration::from_secs(3);
/// Better news must last this long, or `interval` if that is less: a rebalance hides trouble for a while.
const SETTLING: Duration = Duration::from_secs(30);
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
    /// The playbook's.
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
    knows_fleet: bool,
}

impl Watch {
    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Call it about once a second on every host. Gives what this one has to send.
    pub fn observe(&mut self, rules: &Rules, host: &str, sight: &Sight, now_ms: i64) -> Vec<Notice> {
        let standings = sight.members.iter().filter_map(|member| member.standing);
        if let Some(latest) =
            standings.max_by_key(|it| it.version).filter(|it| it.version > self.standing.version)
        {
            self.standing = latest.clone();
        }
        if !self.speaks(host, sight, now_ms) {
            return Vec::new();
        }
        let before = self.standing.clone();
        self.standing.count_dead_letters(sight);
        let notices = rules.kinds.iter().filter_map(|kind| self.standing.review(*kind, rules, sight, now_ms));
        let notices = notices.collect();
        self.standing.version = before.version.saturating_add(u64::from(self.standing != before));
        notices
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

    fn review(&mut self, kind: Kind, rules: &Rules, sight: &Sight, now_ms: i64) -> Option<Notice> {
        let level = self.level_of(kind, sight);
        let told = self.told.entry(kind).or_default();
        let is_better = level < told.level && !sight.is_partial && sight.diagnosis.figures.hosts > 0;
        told.better_since_ms = is_better.then(|| told.better_since_ms.unwrap_or(now_ms));
        let has_settled =
            told.better_since_ms.is_some_and(|since| has_passed(SETTLING.min(rules.interval), since, now_ms));
        let has_more = kind == Kind::DeadLetters && level > Level::Green;
        let is_due = (has_settled || has_more) && has_passed(rules.interval, told.at_ms, now_ms);
        if level <= told.level && !is_due {
            return None;
        }
        let previous = std::mem::replace(told, Told { level, at_ms: now_ms, better_since_ms: None }).level;
        let count = has_more.then(|| std::mem::take(&mut self.dead_letters_untold));
        Some(Notice { kind, level, previous, count })
    }

    fn level_of(&self, kind: Kind, sight: &Sight) -> Level {
        let Diagnosis { figures, outlook, .. } = sight.diagnosis;
        let by_age =
            |limit: Duration, (orange, red): (f64, f64)| match figures.oldest_age.div_duration_f64(limit) {
                _ if limit.is_zero() => Level::Green,
                used if used >= red => Level::Red,
                used if used >= orange => Level::Orange,
                _ => Level::Green,
            };
        let only_if = |holds: bool, level| if holds { level } else { Level::Green };
        match kind {
            Kind::Level => sight.level,
            Kind::Sla => {
                // Every ripple "never clears" while it grows, so the playbook must think so too.
                let will_miss =
                    sight.level >= Level::Orange && outlook.as_ref().is_some_and(|it| !it.within_sla);
                by_age(figures.sla, SLA_SHARES).max(only_if(will_miss, Level::Orange))
            }
            Kind::Retention => by_age(figures.retention.unwrap_or_default(), RETENTION_SHARES),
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

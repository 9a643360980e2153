//! How a candidate differs from the handler on the same messages, and how fast it may be tried.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use weir_core::{Effect, EffectKind, Outcome, Reason, is_same_json, text::printable};

/// After each piece of work the shadow rests this many times as long, so it takes 4% of one core.
pub const REST_PER_WORK: u32 = 24;
const EXAMPLES_OF_EACH: u64 = 3;
/// On each side of the first byte that differs.
const EXCERPT_BYTES: usize = 40;
/// Each call has a value of its own in these.
const VARYING_HEADERS: [&str; 3] = ["date", "traceparent", "tracestate"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Outcomes,
    Requests,
    Statements,
    Kv,
    Publishes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub calls: u64,
    pub messages: u64,
    /// Calls that asked or were answered too much to be noted.
    pub too_large: u64,
    /// The calls that differ, in each way in which any does.
    pub differences: BTreeMap<Aspect, u64>,
    /// They may quote messages.
    pub examples: Vec<Example>,
    pub handler: Cost,
    pub candidate: Cost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub aspect: Aspect,
    /// Of the message. For requests and statements, of the call's first.
    pub id: String,
    pub handler: String,
    pub candidate: String,
}

/// Over all the calls that were compared.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    pub computing_us: u64,
    pub requests: u64,
    pub statements: u64,
    pub publishes: u64,
}

/// What one of the two did in a call.
pub struct Conduct {
    /// One for each message, or why there are none.
    pub outcomes: Result<Vec<Outcome>, String>,
    pub effects: Vec<Effect>,
    pub computing: Duration,
}

/// Finds, for each effect of the candidate, the handler's whose answer it gets.
pub struct Counterparts(Vec<Option<Effect>>);

impl Counterparts {
    pub fn among(effects: impl IntoIterator<Item = Effect>) -> Self {
        Self(effects.into_iter().map(Some).collect())
    }

    /// The place of the same effect, or else of one with the same target. Each is given once.
    pub fn take(&mut self, effect: &Effect) -> Option<usize> {
        let has_target = |other: &Effect| (other.kind, &other.target) == (effect.kind, &effect.target);
        let find =
            |fits: &dyn Fn(&Effect) -> bool| self.0.iter().position(|it| it.as_ref().is_some_and(fits));
        let place = find(&|other| other == effect)
            .or_else(|| find(&|other| has_target(other) && other.key == effect.key))
            .or_else(|| find(&has_target))?;
        self.0[place] = None;
        Some(place)
    }
}

/// Takes secret settings out of what examples may quote. Each gets a number, so that two still differ.
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn new(values: &[String]) -> Self {
        let mut parts = Vec::new();
        for (value, number) in values.iter().zip(1..) {
            // Of a URL a request shows the path, and not the user or the query.
            let path = value.split_once("://").and_then(|(_, rest)| rest.split('?').next()?.split_once('/'));
            let found = [value.as_str(), path.map_or("", |(_, path)| path)];
            parts.extend(
                found
                    .into_iter()
                    .filter(|it| !it.is_empty())
                    .map(|it| (it.to_owned(), format!("<secret {number}>"))),
            );
        }
        Self(parts)
    }

    pub fn hide_in(&self, mut conduct: Conduct) -> Conduct {
        let text = |text: &str| {
            self.0.iter().fold(text.to_owned(), |text, (secret, name)| text.replace(secret, name))
        };
        let bytes = |bytes: &[u8]| {
            Vec::from_iter(
                bytes.utf8_chunks().flat_map(|part| [text(part.valid()).as_bytes(), part.invalid()].concat()),
            )
        };
        for effect in &mut conduct.effects {
            effect.target = text(&effect.target);
            effect.key.iter_mut().chain(&mut effect.body).for_each(|part| *part = bytes(part));
        }
        for outcome in conduct.outcomes.iter_mut().flatten() {
            match outcome {
                Outcome::Done(records) => {
                    let parts = records
                        .iter_mut()
                        .flat_map(|record| record.key.iter_mut().chain(&mut record.payload));
                    parts.for_each(|part| *part = bytes(part).into());
                }
                Outcome::Retry { reason, .. }
                | Outcome::Unavailable { reason, .. }
                | Outcome::Reject { reason, .. } => {
                    *reason = Reason::plain(text(reason.detail()));
                }
            }
        }
        Conduct { outcomes: conduct.outcomes.map_err(|fault| text(&fault)), ..conduct }
    }
}

impl Report {
    pub fn add(&mut self, ids: &[String], handler: &Conduct, candidate: &Conduct) {
        self.calls += 1;
        self.messages += ids.len() as u64;
        self.handler.add(handler);
        self.candidate.add(candidate);
        let (Ok(usual), Some(first)) = (&handler.outcomes, ids.first()) else { return };
        let tried = match &candidate.outcomes {
            Ok(tried) => tried,
            Err(fault) => {
                let words =
                    (usual.first().map(outcome_in_words).unwrap_or_default(), format!("fault: {fault}"));
                return self.note(Aspect::Outcomes, Some((first, words)));
            }
        };
        let aspects = [
            (Aspect::Requests, EffectKind::Request),
            (Aspect::Statements, EffectKind::Statement),
            (Aspect::Kv, EffectKind::Kv),
        ];
        let mut has_made_up_answers = false;
        for (aspect, kind) in aspects {
            let of_kind = |conduct: &Conduct| {
                Vec::from_iter(conduct.effects.iter().filter(|it| it.kind == kind).cloned())
            };
            let (difference, has_unmatched) = compare_in_any_order(of_kind(handler), &of_kind(candidate));
            has_made_up_answers |= has_unmatched;
            self.note(aspect, difference.map(|words| (first, words)));
        }
        // What it did with an answer that no service gave says nothing.
        if has_made_up_answers {
            return;
        }
        let pairs = || ids.iter().zip(usual.iter().zip(tried));
        let outcome = pairs().find(|(_, (usual, tried))| name(usual) != name(tried));
        self.note(
            Aspect::Outcomes,
            outcome.map(|(id, (usual, tried))| (id, (outcome_in_words(usual), outcome_in_words(tried)))),
        );
        let publishes = pairs().find_map(|(id, pair)| match pair {
            (Outcome::Done(usual), Outcome::Done(tried)) => (0..usual.len().max(tried.len()))
                .find_map(|index| {
                    compare(
                        usual.get(index).map(Effect::from).as_ref(),
                        tried.get(index).map(Effect::from).as_ref(),
                    )
                })
                .map(|words| (id, words)),
            _ => None,
        });
        self.note(Aspect::Publishes, publishes);
    }

    fn note(&mut self, aspect: Aspect, difference: Option<(&String, (String, String))>) {
        let Some((id, (handler, candidate))) = difference else { return };
        let count = self.differences.entry(aspect).or_default();
        *count += 1;
        let is_new = self.examples.iter().all(|it| (&it.handler, &it.candidate) != (&handler, &candidate));
        let has_room =
            (self.examples.iter().filter(|it| it.aspect == aspect).count() as u64) < EXAMPLES_OF_EACH;
        self.examples.extend((is_new && has_room).then(|| Example {
            aspect,
            id: id.clone(),
            handler,
            candidate,
        }));
    }
}

impl Cost {
    fn add(&mut self, conduct: &Conduct) {
        let count = |kind| conduct.effects.iter().filter(|effect| effect.kind == kind).count() as u64;
        let published =
            |outcome: &Outcome| if let Outcome::Done(records) = outcome { records.len() as u64 } else { 0 };
        self.computing_us += conduct.computing.as_micros() as u64;
        self.requests += count(EffectKind::Request);
        self.statements += count(EffectKind::Statement);
        self.publishes += conduct.outcomes.iter().flatten().map(published).sum::<u64>();
    }
}

/// The first difference, and whether the candidate asked for something that has no counterpart.
fn compare_in_any_order(usual: Vec<Effect>, tried: &[Effect]) -> (Option<(String, String)>, bool) {
    let mut counterparts = Counterparts::among(usual.iter().cloned());
    let places = Vec::from_iter(tried.iter().map(|effect| counterparts.take(effect)));
    let unmatched = tried.iter().zip(&places).find(|(_, place)| place.is_none()).map(|(effect, _)| effect);
    let changed =
        || tried.iter().zip(&places).find_map(|(effect, place)| compare(usual.get((*place)?), Some(effect)));
    (compare(counterparts.0.iter().flatten().next(), unmatched).or_else(changed), unmatched.is_some())
}

/// Each in words, if they differ. Of a request's query and headers only the names show, since they may hold secrets.
fn compare(usual: Option<&Effect>, tried: Option<&Effect>) -> Option<(String, String)> {
    let in_words = |effect: Option<&Effect>| effect.map_or("nothing".to_owned(), Effect::to_string);
    let Some((usual, tried)) = usual.zip(tried).filter(|(usual, tried)| usual.target == tried.target) else {
        return usual.or(tried).map(|_| (in_words(usual), in_words(tried)));
    };
    let parts = |what: &str, left: &Option<Vec<u8>>, right: &Option<Vec<u8>>| {
        let place = left.iter().flatten().zip(right.iter().flatten()).take_while(|(a, b)| a == b).count();
        Some((
            format!("{usual}, {what} {}", excerpt(left, place)),
            format!("{tried}, {what} {}", excerpt(right, place)),
        ))
    };
    let lasting = |effect: &'_ Effect| {
        Vec::from_iter(
            effect.headers.iter().filter(|(name, _)| !VARYING_HEADERS.contains(&name.as_str())).cloned(),
        )
    };
    let (left, right) = (lasting(usual), lasting(tried));
    let changed = left.iter().find(|it| !right.contains(it)).or(right.iter().find(|it| !left.contains(it)));
    let is_same_body = match (&usual.body, &tried.body) {
        (Some(left), Some(right)) => is_same_json(left, right),
        (left, right) => left == right,
    };
    match changed {
        _ if usual.key != tried.key && usual.kind == EffectKind::Request => {
            Some((usual.to_string(), format!("{tried}, with another query")))
        }
        _ if usual.key != tried.key => parts("key", &usual.key, &tried.key),
        _ if !is_same_body => parts("with", &usual.body, &tried.body),
        Some((name, _)) => {
            Some((usual.to_string(), format!("{tried}, with the header {name} changed, added or left out")))
        }
        None => None,
    }
}

fn excerpt(bytes: &Option<Vec<u8>>, place: usize) -> String {
    let Some(bytes) = bytes else { return "none".to_owned() };
    let (from, to) = (place.saturating_sub(EXCERPT_BYTES), bytes.len().min(place + EXCERPT_BYTES));
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", dots(from > 0), printable(&bytes[from..to]), dots(to < bytes.len()))
}

fn name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Done(_) => "done",
        Outcome::Retry { .. } => "retry",
        Outcome::Unavailable { .. } => "unavailable",
        Outcome::Reject { .. } => "reject",
    }
}

fn outcome_in_words(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Done(_) => name(outcome).to_owned(),
        Outcome::Retry { reason, .. }
        | Outcome::Unavailable { reason, .. }
        | Outcome::Reject { reason, .. } => {
            format!("{}: {}", name(outcome), reason.detail())
        }
    }
}

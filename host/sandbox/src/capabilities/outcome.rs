//! Gives each failed message's reason a class, and corrects its outcome by what the host saw.
//!
//! An outcome that the SDK marks as the plugin's own choice stands, and so does every `done`.

use std::time::Duration;

use weir_core::{Outcome, Reason};

use super::{
    answers::{Failure, Meaning, Record},
    origin::{self, Origin},
};
use crate::Fault;

/// Leaves a detail room for the cause that the host adds.
const WORDS_BYTES: usize = 700;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Retry,
    Unavailable,
    Reject,
}

/// A call that has ended.
pub(crate) struct Call {
    pub record: Record,
    pub messages: usize,
    /// How many of them are not done.
    pub failed: usize,
}

impl Call {
    pub fn outcome(&self, given: Kind, reason: &str, after: Option<Duration>) -> Outcome {
        let (words, origin) = Origin::split(reason);
        let quoted = self.record.quoted_in(words);
        let last = || self.record.last_failure(self.messages, self.failed);
        let is_chosen = matches!(origin, Some(Origin::Chosen(_) | Origin::Status(_)));
        // In a batch, a guess serves only to spare a message its attempt.
        let may_guess = self.messages == 1 || given == Kind::Retry && !is_chosen;
        let Some(failure) = quoted.or_else(|| last().filter(|_| may_guess)) else {
            return self.build(given, Reason::new(class(given, origin), words), after);
        };
        let kind = match (given, failure.meaning) {
            _ if is_chosen => given,
            (Kind::Retry, Meaning::Outage) => Kind::Unavailable,
            (Kind::Retry, Meaning::SeeOther) => Kind::Reject,
            (Kind::Unavailable, Meaning::SeeOther) if quoted.is_some() => Kind::Reject,
            (Kind::Reject, Meaning::Conflict) if words.starts_with(&failure.quote) => Kind::Retry,
            _ => given,
        };
        let class = match origin {
            Some(Origin::Status(class)) => class,
            Some(_) if quoted.is_none() && kind == given => {
                format!("{}, after {}", class(given, origin), failure.class)
            }
            _ => failure.class.clone(),
        };
        let after = after.or(failure.retry_after.filter(|_| kind != given));
        self.build(kind, Reason::new(class, detail(words, failure)), after)
    }

    /// The outcome of a lone message whose plugin crashed on, or waited out, a failure that was not the
    /// message's. A batch needs none: its messages are rerun singly, at no cost.
    pub fn excuse(&self, fault: &Fault) -> Option<Outcome> {
        let is_excusable = matches!(fault, Fault::Trap(_) | Fault::Timeout(_));
        let failure = self.record.last_failure(1, 1).filter(|_| is_excusable && self.messages == 1)?;
        let kind = match failure.meaning {
            Meaning::Outage => Kind::Unavailable,
            Meaning::SeeOther => Kind::Reject,
            Meaning::Conflict | Meaning::Other => return None,
        };
        let reason = Reason::new(&failure.class, detail(&fault.to_string(), failure));
        Some(self.build(kind, reason, failure.retry_after))
    }

    fn build(&self, kind: Kind, reason: Reason, after: Option<Duration>) -> Outcome {
        match kind {
            Kind::Retry => Outcome::Retry { reason, after },
            Kind::Unavailable => Outcome::Unavailable { reason, after },
            Kind::Reject => {
                Outcome::Reject { reason, reached_downstream: self.record.contacts.suspect().is_some() }
            }
        }
    }
}

fn class(kind: Kind, origin: Option<Origin>) -> String {
    let what = match kind {
        Kind::Retry => "failed in the handler",
        Kind::Unavailable => "called unavailable by the handler",
        Kind::Reject => "rejected by the handler",
    };
    match origin {
        Some(Origin::Status(class) | Origin::Exception(class)) => class,
        Some(Origin::Chosen(place)) => origin::at(what, place.as_deref()),
        None => what.to_owned(),
    }
}

fn detail(words: &str, failure: &Failure) -> String {
    if words.contains(&failure.cause) {
        return words.to_owned();
    }
    // A status alone gains its target, and is not said twice.
    if failure.cause.starts_with(words) {
        return failure.cause.clone();
    }
    format!("{} (after {})", &words[..words.floor_char_boundary(WORDS_BYTES)], failure.cause)
}

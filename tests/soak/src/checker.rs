//! Compares what was produced with what arrived. A message's number is its place among those produced.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use crate::traffic::{Message, Nature};

pub struct Evidence {
    /// What the pipeline's topic holds.
    pub offered: HashSet<u32>,
    /// In the order in which they took place.
    pub effects: Vec<u32>,
    pub dead_letters: HashSet<u32>,
    /// Where the handler publishes one with each effect.
    pub receipts: Option<HashSet<u32>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// Lost by the producer or the cluster. They fail the run too, since they could hide a host's loss.
    not_on_topic: Vec<u32>,
    /// Neither an effect nor a dead letter.
    lost: Vec<u32>,
    lost_receipts: Vec<u32>,
    /// First deliveries that came after that of a later message of their key.
    out_of_order: Vec<u32>,
    /// Dead letters that are no poison.
    wrongly_dead: Vec<u32>,
    poison: usize,
    repeats: usize,
    twins: usize,
    /// Messages that were sent twice, and arrived more than once.
    repeated_twins: usize,
}

/// What a pipeline promises about repeats.
#[derive(Clone, Copy)]
pub enum Promise {
    AtLeastOnce,
    /// A fault between an effect and its entry in the log still repeats it.
    TwinsSkipped,
    ExactlyOnce,
}

pub fn compare(produced: &[Message], evidence: &Evidence) -> Findings {
    let (mut findings, mut arrived, mut newest) = (Findings::default(), HashSet::new(), HashMap::new());
    let mut repeated = HashSet::new();
    for &number in &evidence.effects {
        if !arrived.insert(number) {
            findings.repeats += 1;
            repeated.insert(number);
        } else if newest.insert(produced[number as usize].key, number) > Some(number) {
            findings.out_of_order.push(number);
        }
    }
    for (number, message) in (0..).zip(produced) {
        if message.nature == Nature::Twin {
            findings.twins += 1;
            findings.repeated_twins += usize::from(repeated.contains(&number));
        }
        let missing_receipt = evidence.receipts.as_ref().filter(|all| !all.contains(&number)).map(|_| number);
        match (evidence.dead_letters.contains(&number), message.nature) {
            (true, Nature::Poison) => findings.poison += 1,
            (true, _) => findings.wrongly_dead.push(number),
            (false, _) if arrived.contains(&number) => findings.lost_receipts.extend(missing_receipt),
            (false, _) if evidence.offered.contains(&number) => findings.lost.push(number),
            (false, _) => findings.not_on_topic.push(number),
        }
    }
    findings
}

impl Findings {
    pub fn are_allowed(&self, promise: Promise) -> bool {
        let repeats_are_allowed = match promise {
            Promise::AtLeastOnce => true,
            Promise::TwinsSkipped => self.repeated_twins * 10 <= self.twins,
            Promise::ExactlyOnce => self.repeats == 0,
        };
        let lists =
            [&self.not_on_topic, &self.lost, &self.lost_receipts, &self.out_of_order, &self.wrongly_dead];
        lists.iter().all(|list| list.is_empty()) && repeats_are_allowed
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} poison dead-lettered, {} repeated", self.poison, self.repeats)?;
        let lists = [
            (&self.not_on_topic, "not on the topic"),
            (&self.lost, "lost"),
            (&self.lost_receipts, "without a receipt"),
            (&self.out_of_order, "out of order"),
            (&self.wrongly_dead, "wrongly dead-lettered"),
        ];
        lists.into_iter().try_for_each(|(list, what)| match list.len() {
            0 => write!(f, ", 0 {what}"),
            count => write!(f, ", {count} {what} {:?}", &list[..count.min(10)]),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Four messages of one key, of which the last is poison and the first is not on the topic.
    fn found(effects: &[u32], dead_letters: &[u32], receipts: Option<&[u32]>) -> Findings {
        let natures = [Nature::Sound, Nature::Flaky, Nature::Twin, Nature::Poison];
        let set = |numbers: &[u32]| numbers.iter().copied().collect();
        compare(
            &natures.map(|nature| Message { key: 0, nature, takes: Duration::ZERO }),
            &Evidence {
                offered: set(&[1, 2, 3]),
                effects: effects.to_vec(),
                dead_letters: set(dead_letters),
                receipts: receipts.map(set),
            },
        )
    }

    #[test]
    fn a_repeated_tail_is_allowed_unless_effects_are_exactly_once() {
        let findings = found(&[0, 1, 2, 1, 2], &[3], None);
        assert_eq!(
            findings,
            Findings { poison: 1, repeats: 2, twins: 1, repeated_twins: 1, ..Findings::default() }
        );
        assert!(findings.are_allowed(Promise::AtLeastOnce));
        assert!(!findings.are_allowed(Promise::TwinsSkipped) && !findings.are_allowed(Promise::ExactlyOnce));
        assert!(found(&[0, 1, 1, 2], &[3], None).are_allowed(Promise::TwinsSkipped));
    }

    #[test]
    fn each_broken_promise_is_found() {
        assert_eq!(found(&[1, 2], &[3], None).not_on_topic, [0]);
        assert_eq!(found(&[0, 2], &[3], None).lost, [1]);
        assert_eq!(found(&[0, 1, 2], &[], None).lost, [3]);
        assert_eq!(found(&[0, 1, 2], &[3], Some(&[0, 1])).lost_receipts, [2]);
        assert_eq!(found(&[0, 2, 1], &[3], None).out_of_order, [1]);
        assert_eq!(found(&[0, 2], &[1, 3], None).wrongly_dead, [1]);
        for broken in [
            found(&[1, 2], &[3], None),
            found(&[0, 2], &[3], None),
            found(&[0, 1, 2], &[3], Some(&[0, 1])),
            found(&[0, 2, 1], &[3], None),
        ] {
            assert!(!broken.are_allowed(Promise::AtLeastOnce), "{broken}");
        }
    }
}

//! Compares what was produced with what arrived. A message's number is its place among those produced.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use crate::traffic::{Message, Nature};

/// How many sound messages one host may dead-letter, for one pipeline, while everything is answered 404.
const MOST_IN_A_SPELL: usize = 100;

/// An outage, as one run of one host saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spell {
    pub outage: u32,
    pub host: usize,
    pub start: u32,
}

#[derive(Default)]
pub struct Evidence {
    /// What the pipeline's topic holds.
    pub offered: HashSet<u32>,
    /// In the order in which they took place.
    pub effects: Vec<u32>,
    pub dead_letters: HashSet<u32>,
    /// Where the handler publishes one with each effect.
    pub receipts: Option<HashSet<u32>>,
    /// Where the handler stores amounts: those that are not 0.
    pub balances: Option<HashMap<u32, f64>>,
    /// The messages that were answered 404, and when.
    pub not_found: HashMap<u32, HashSet<Spell>>,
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
    wrong_values: Vec<u32>,
    /// Dead letters that are no poison, and were not refused with 404.
    wrongly_dead: Vec<u32>,
    /// Those that were.
    dead_of_404: usize,
    most_in_a_spell: usize,
    poison: usize,
    repeats: usize,
    duplicates: usize,
    /// Messages that were sent twice, and arrived more than once.
    repeated_duplicates: usize,
}

/// What a pipeline promises about repeats.
#[derive(Clone, Copy)]
pub enum Promise {
    AtLeastOnce,
    /// A fault between an effect and its entry in the log still repeats it.
    DuplicatesSkipped,
    ExactlyOnce,
}

pub fn compare(produced: &[Message], evidence: &Evidence) -> Findings {
    let (mut findings, mut arrived, mut newest) = (Findings::default(), HashSet::new(), HashMap::new());
    let (mut repeated, mut refusals) = (HashSet::new(), Vec::new());
    for &number in &evidence.effects {
        if !arrived.insert(number) {
            findings.repeats += 1;
            repeated.insert(number);
        } else if evidence.dead_letters.contains(&number) {
            // It has left its key's order, and a crash made it run once more.
        } else if newest.insert(produced[number as usize].key, number) > Some(number) {
            findings.out_of_order.push(number);
        }
    }
    for (number, message) in (0..).zip(produced) {
        if message.nature == Nature::Duplicate {
            findings.duplicates += 1;
            findings.repeated_duplicates += usize::from(repeated.contains(&number));
        }
        let due = if arrived.contains(&number) { message.amount.into() } else { 0.0 };
        if evidence.balances.as_ref().is_some_and(|all| all.get(&number).copied().unwrap_or(0.0) != due) {
            findings.wrong_values.push(number);
        }
        let missing_receipt = evidence.receipts.as_ref().filter(|all| !all.contains(&number)).map(|_| number);
        match (evidence.dead_letters.contains(&number), message.nature) {
            (true, Nature::Poison) => findings.poison += 1,
            (true, _) => match evidence.not_found.get(&number) {
                Some(spells) => refusals.push(spells),
                None => findings.wrongly_dead.push(number),
            },
            (false, _) if arrived.contains(&number) => findings.lost_receipts.extend(missing_receipt),
            (false, _) if evidence.offered.contains(&number) => findings.lost.push(number),
            (false, _) => findings.not_on_topic.push(number),
        }
    }
    Findings { dead_of_404: refusals.len(), most_in_a_spell: most_in_a_spell(&refusals), ..findings }
}

/// A message that was refused in several spells may be the dead letter of any, so it only counts towards their mean.
fn most_in_a_spell(refusals: &[&HashSet<Spell>]) -> usize {
    let mut certain = HashMap::new();
    for spells in refusals {
        spells.iter().for_each(|spell| *certain.entry(spell).or_insert(0) += usize::from(spells.len() == 1));
    }
    let mean = refusals.len().div_ceil(certain.len().max(1));
    certain.into_values().fold(mean, usize::max)
}

impl Findings {
    pub fn are_allowed(&self, promise: Promise) -> bool {
        let repeats_are_allowed = match promise {
            Promise::AtLeastOnce => true,
            Promise::DuplicatesSkipped => self.repeated_duplicates * 10 <= self.duplicates,
            Promise::ExactlyOnce => self.repeats == 0,
        };
        let is_bounded = self.most_in_a_spell <= MOST_IN_A_SPELL;
        self.faults().iter().all(|(list, _)| list.is_empty()) && repeats_are_allowed && is_bounded
    }

    fn faults(&self) -> [(&[u32], &str); 6] {
        [
            (&self.not_on_topic, "not on the topic"),
            (&self.lost, "lost"),
            (&self.lost_receipts, "without a receipt"),
            (&self.out_of_order, "out of order"),
            (&self.wrong_values, "with a wrong value"),
            (&self.wrongly_dead, "wrongly dead-lettered"),
        ]
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} poison dead-lettered, {} repeated", self.poison, self.repeats)?;
        write!(
            f,
            ", {} dead-lettered for 404 (at most {} by a host in one outage)",
            self.dead_of_404, self.most_in_a_spell
        )?;
        self.faults().into_iter().try_for_each(|(list, what)| match list.len() {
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
        let natures = [Nature::Sound, Nature::Flaky, Nature::Duplicate, Nature::Poison];
        let set = |numbers: &[u32]| numbers.iter().copied().collect();
        compare(
            &natures.map(|nature| Message { key: 0, nature, takes: Duration::ZERO, amount: 1 }),
            &Evidence {
                offered: set(&[1, 2, 3]),
                effects: effects.to_vec(),
                dead_letters: set(dead_letters),
                receipts: receipts.map(set),
                ..Evidence::default()
            },
        )
    }

    #[test]
    fn a_repeated_tail_is_allowed_unless_effects_are_exactly_once() {
        let findings = found(&[0, 1, 2, 1, 2], &[3], None);
        assert_eq!(
            findings,
            Findings { poison: 1, repeats: 2, duplicates: 1, repeated_duplicates: 1, ..Findings::default() }
        );
        assert!(findings.are_allowed(Promise::AtLeastOnce));
        assert!(
            !findings.are_allowed(Promise::DuplicatesSkipped) && !findings.are_allowed(Promise::ExactlyOnce)
        );
        assert!(found(&[0, 1, 1, 2], &[3], None).are_allowed(Promise::DuplicatesSkipped));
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

    const SOUND: Message =
        Message { key: 0, nature: Nature::Sound, takes: Duration::ZERO, amount: 123_456_789 };

    #[test]
    fn a_rounded_or_missing_value_is_found() {
        let balances = Some([(0, 123_456_789.0), (1, 123_456_792.0)].into());
        let evidence = Evidence { effects: vec![0, 1, 2], balances, ..Evidence::default() };
        let findings = compare(&[SOUND; 3], &evidence);
        assert_eq!(findings.wrong_values, [1, 2]);
        assert!(!findings.are_allowed(Promise::ExactlyOnce));
    }

    #[test]
    fn each_run_of_a_host_may_dead_letter_a_hundred_in_an_outage_of_404() {
        let is_allowed = |count: u32, starts_of: fn(u32) -> Vec<u32>| {
            let spell = |start| Spell { outage: 1, host: 0, start };
            let not_found =
                (0..count).map(|it| (it, starts_of(it).into_iter().map(spell).collect())).collect();
            let evidence = Evidence { dead_letters: (0..count).collect(), not_found, ..Evidence::default() };
            compare(&vec![SOUND; count as usize], &evidence).are_allowed(Promise::AtLeastOnce)
        };
        assert!(is_allowed(200, |number| vec![number / 100]));
        assert!(!is_allowed(150, |number| vec![number / 101]));
        assert!(is_allowed(200, |_| vec![0, 1]));
        assert!(!is_allowed(201, |_| vec![0, 1]));
    }
}

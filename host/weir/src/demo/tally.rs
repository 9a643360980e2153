//! The demo's verdict, from what the shop and the dead-letter topic received.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use serde::Serialize;

use super::{orders::Order, shop::Receipts};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    produced: usize,
    /// Delivered, or in the dead-letter topic.
    finished: usize,
    lost: usize,
    delivered: usize,
    dead_letters: usize,
    /// Dead letters that the shop would have accepted.
    good_dead_letters: usize,
    /// First deliveries that came after a later order of the same customer.
    out_of_order: usize,
    repeats: usize,
    failed_requests: usize,
}

impl Tally {
    pub fn count(produced: usize, receipts: &Receipts, dead_letters: &[Order]) -> Self {
        let mut tally = Self { produced, failed_requests: receipts.failed_requests, ..Self::default() };
        let mut delivered = HashSet::new();
        let mut latest = HashMap::new();
        for order in &receipts.accepted {
            let latest = latest.entry(order.customer).or_insert(order.number);
            if !delivered.insert(order.number) {
                tally.repeats += 1;
            } else if order.number < *latest {
                tally.out_of_order += 1;
            } else {
                *latest = order.number;
            }
        }
        let dead: HashMap<_, _> = dead_letters.iter().map(|order| (order.number, order)).collect();
        let finished =
            (0..produced).filter(|number| delivered.contains(number) || dead.contains_key(number)).count();
        Self {
            finished,
            lost: produced - finished,
            delivered: delivered.len(),
            dead_letters: dead.len(),
            good_dead_letters: dead.values().filter(|order| !order.is_poison()).count(),
            ..tally
        }
    }

    /// Repeats are no fault: delivery is at least once.
    pub fn is_clean(&self) -> bool {
        self.lost == 0 && self.out_of_order == 0 && self.good_dead_letters == 0
    }

    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if as_json {
            return writeln!(out, "{}", serde_json::to_string(self)?);
        }
        writeln!(out, "\nCounted at the shop and in the dead-letter topic:")?;
        let rows = [
            (self.produced, "orders produced"),
            (self.delivered, "delivered to the shop"),
            (self.dead_letters, "in the dead-letter topic"),
            (self.good_dead_letters, "of those were good orders"),
            (self.failed_requests, "requests failed and were tried again"),
            (self.repeats, "delivered twice"),
            (self.out_of_order, "out of key order"),
            (self.lost, "lost"),
        ];
        rows.iter().try_for_each(|(count, what)| writeln!(out, "{count:>8}  {what}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(produced: usize, accepted: &[(usize, u32)], dead: &[(usize, i64)]) -> Tally {
        let accepted =
            accepted.iter().map(|&(number, customer)| Order { number, customer, cents: 1 }).collect();
        let dead: Vec<_> = dead.iter().map(|&(number, cents)| Order { number, customer: 0, cents }).collect();
        Tally::count(produced, &Receipts { accepted, failed_requests: 0 }, &dead)
    }

    #[test]
    fn a_repeat_does_not_hide_a_loss() {
        let tally = count(4, &[(0, 7), (1, 7), (0, 7)], &[(2, -1), (2, -1)]);
        assert_eq!((tally.finished, tally.lost, tally.repeats, tally.out_of_order), (3, 1, 1, 0));
        assert!(!tally.is_clean());
    }

    #[test]
    fn order_counts_only_within_a_customer() {
        assert!(count(2, &[(1, 7), (0, 8)], &[]).is_clean());
        let tally = count(2, &[(1, 7), (0, 7)], &[]);
        assert_eq!((tally.out_of_order, tally.is_clean()), (1, false));
    }

    #[test]
    fn only_poison_belongs_among_the_dead_letters() {
        assert!(count(1, &[], &[(0, -1)]).is_clean());
        assert!(!count(1, &[], &[(0, 1)]).is_clean());
    }
}

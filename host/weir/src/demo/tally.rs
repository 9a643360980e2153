//! The demo's verdict, from what the shop, the side topics and the journal hold.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use serde::Serialize;
use weir_core::Priority;

use super::{orders::Order, shop::Receipts};

#[derive(Default)]
pub struct Evidence {
    pub receipts: Receipts,
    pub dead_letters: Vec<Order>,
    pub deferred: Vec<Order>,
    pub dropped: Vec<Order>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    produced: usize,
    /// Delivered, in the dead-letter topic, or dropped with a record in the journal.
    finished: usize,
    lost: usize,
    delivered: usize,
    dead_letters: usize,
    /// Dead letters that the shop would have accepted.
    good_dead_letters: usize,
    dropped: usize,
    /// These are not finished until they have come back.
    deferred: usize,
    /// Critical orders that were dropped or deferred.
    critical_shed: usize,
    /// First deliveries that came after a later order of the same customer, and had not been deferred.
    out_of_order: usize,
    repeats: usize,
    failed_requests: usize,
}

impl Tally {
    pub fn count(produced: usize, evidence: &Evidence) -> Self {
        let Evidence { receipts, dead_letters, deferred, dropped } = evidence;
        let numbers = |orders: &[Order]| orders.iter().map(|order| order.number).collect::<HashSet<_>>();
        let critical_shed =
            deferred.iter().chain(dropped).filter(|order| order.priority == Priority::Critical).count();
        let (deferred, dropped) = (numbers(deferred), numbers(dropped));
        let mut tally = Self { produced, failed_requests: receipts.failed_requests, ..Self::default() };
        let mut delivered = HashSet::new();
        let mut latest = HashMap::new();
        for order in &receipts.accepted {
            let latest = latest.entry(order.customer).or_insert(order.number);
            if !delivered.insert(order.number) {
                tally.repeats += 1;
            } else if order.number < *latest {
                tally.out_of_order += usize::from(!deferred.contains(&order.number));
            } else {
                *latest = order.number;
            }
        }
        let dead: HashMap<_, _> = dead_letters.iter().map(|order| (order.number, order)).collect();
        let finished = (0..produced)
            .filter(|number| {
                delivered.contains(number) || dead.contains_key(number) || dropped.contains(number)
            })
            .count();
        Self {
            finished,
            lost: produced - finished,
            delivered: delivered.len(),
            dead_letters: dead.len(),
            good_dead_letters: dead.values().filter(|order| !order.is_poison()).count(),
            dropped: dropped.len(),
            deferred: deferred.len(),
            critical_shed,
            ..tally
        }
    }

    /// Repeats are no fault: delivery is at least once.
    pub fn is_clean(&self) -> bool {
        self.lost == 0 && self.out_of_order == 0 && self.good_dead_letters == 0 && self.critical_shed == 0
    }

    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if as_json {
            return writeln!(out, "{}", serde_json::to_string(self)?);
        }
        writeln!(out, "\nCounted at the shop, in the side topics and in the journal:")?;
        let rows = [
            (self.produced, "orders produced"),
            (self.delivered, "delivered to the shop"),
            (self.dead_letters, "in the dead-letter topic"),
            (self.good_dead_letters, "of those were good orders"),
            (self.dropped, "dropped, each with its offset in the journal"),
            (self.deferred, "deferred for a while"),
            (self.critical_shed, "critical orders dropped or deferred"),
            (self.failed_requests, "requests failed and were tried again"),
            (self.repeats, "delivered twice"),
            (self.out_of_order, "out of key order, the deferred aside"),
            (self.lost, "lost"),
        ];
        rows.iter().try_for_each(|(count, what)| writeln!(out, "{count:>8}  {what}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(number: usize, customer: u32, cents: i64) -> Order {
        Order { number, customer, cents, priority: Priority::Normal }
    }

    fn evidence(accepted: &[(usize, u32)], dead: &[(usize, i64)]) -> Evidence {
        let accepted = accepted.iter().map(|&(number, customer)| order(number, customer, 1)).collect();
        let dead_letters = dead.iter().map(|&(number, cents)| order(number, 0, cents)).collect();
        Evidence { receipts: Receipts { accepted, failed_requests: 0 }, dead_letters, ..Evidence::default() }
    }

    fn count(produced: usize, accepted: &[(usize, u32)], dead: &[(usize, i64)]) -> Tally {
        Tally::count(produced, &evidence(accepted, dead))
    }

    #[test]
    fn a_deferred_order_may_come_late_but_must_come() {
        let deferring_the_first =
            |accepted| Evidence { deferred: vec![order(0, 7, 1)], ..evidence(accepted, &[]) };
        assert!(Tally::count(2, &deferring_the_first(&[(1, 7), (0, 7)])).is_clean());
        assert_eq!(Tally::count(2, &deferring_the_first(&[(1, 7)])).lost, 1);
    }

    #[test]
    fn a_journalled_drop_is_no_loss_but_a_critical_one_is_a_fault() {
        let dropping = |priority| Evidence {
            dropped: vec![Order { priority, ..order(0, 7, 1) }],
            ..Evidence::default()
        };
        assert!(Tally::count(1, &dropping(Priority::Background)).is_clean());
        assert!(!Tally::count(1, &dropping(Priority::Critical)).is_clean());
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

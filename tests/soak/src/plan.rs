//! What a seed decides: which fault strikes where, when, and for how long.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use crate::brokers::Product;

pub const HOSTS: usize = 3;
pub const BROKERS: usize = 3;
/// A host's relays: one to each broker, then to the store and to the shop's database.
pub const RELAYS: usize = BROKERS + 2;
/// The pipelines' `retry.patience`.
pub const PATIENCE: Duration = Duration::from_secs(6);
/// More than the 20 deliveries that a quorum queue allows by default.
pub const ROUNDS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillHost,
    FreezeHost,
    RestartHostsInTurn,
    CutConnections,
    StallConnections,
    SlowConnections,
    KillBroker,
    FreezeBroker,
    RestartBrokersInTurn,
    StopStore,
    StopShopDatabase,
    MigrateColumn,
    /// The receiver answers everything with this status.
    ReceiverOutage(u16),
    Swap,
    /// Every host dies, and one starts and dies again [`ROUNDS`] times.
    CrashLoop,
    /// Every host loses its links to the brokers [`ROUNDS`] times, while the receiver answers 503.
    FlapConnections,
    Pause,
    /// Until the broker gives up on the host.
    FreezeHostForLong,
    StopBroker,
    /// Until the other brokers give up on it.
    FreezeBrokerForLong,
}

/// Each kind, and how many of a deck's cards it has.
const DECK: [(Kind, usize); 17] = [
    (Kind::KillHost, 6),
    (Kind::FreezeHost, 4),
    (Kind::RestartHostsInTurn, 1),
    (Kind::CutConnections, 3),
    (Kind::StallConnections, 3),
    (Kind::SlowConnections, 2),
    (Kind::KillBroker, 2),
    (Kind::FreezeBroker, 1),
    (Kind::RestartBrokersInTurn, 1),
    (Kind::StopStore, 1),
    (Kind::StopShopDatabase, 1),
    (Kind::MigrateColumn, 1),
    (Kind::ReceiverOutage(302), 1),
    (Kind::ReceiverOutage(404), 1),
    (Kind::ReceiverOutage(502), 1),
    (Kind::ReceiverOutage(503), 1),
    (Kind::Swap, 3),
];

/// What uses up a message's deliveries, or leaves it with a consumer that is gone. These take long, so
/// RabbitMQ's deck has two of each common card.
const RABBITMQ_CARDS: [(Kind, usize); 6] = [
    (Kind::CrashLoop, 1),
    (Kind::FlapConnections, 1),
    (Kind::Pause, 3),
    (Kind::FreezeHostForLong, 2),
    (Kind::StopBroker, 2),
    (Kind::FreezeBrokerForLong, 1),
];

/// These cards have a fixed place in the first deck, so that a run of two minutes meets them too.
const OPENING: [(usize, Kind); 5] = [
    (1, Kind::ReceiverOutage(404)),
    (3, Kind::ReceiverOutage(502)),
    (5, Kind::MigrateColumn),
    (6, Kind::ReceiverOutage(302)),
    (8, Kind::ReceiverOutage(503)),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// From the start. A fault whose target is still busy with another waits for it.
    pub at: Duration,
    pub kind: Kind,
    /// Which host, or which broker.
    pub target: usize,
    /// For a fault of connections: which one of the host's relays, or else all.
    pub relay: Option<usize>,
    /// For most, from less than a heartbeat to twice Kafka's session timeout. The receiver's outages outlast [`PATIENCE`].
    pub lasts: Duration,
}

fn cards(product: Product) -> Vec<(Kind, usize)> {
    match product {
        Product::Kafka => DECK.to_vec(),
        Product::Rabbitmq => [&DECK[..], &DECK, &RABBITMQ_CARDS].concat(),
    }
}

pub fn draw(product: Product, seed: u64, span: Duration) -> Vec<Fault> {
    let mut rng = Rng::with_seed(seed);
    let (mut plan, mut deck, mut at) = (Vec::new(), Vec::new(), Duration::ZERO);
    while at < span {
        // A deck, not dice, so that every kind comes within a few minutes.
        if deck.is_empty() {
            deck.extend(cards(product).into_iter().flat_map(|(kind, cards)| vec![kind; cards]));
            rng.shuffle(&mut deck);
        }
        if plan.is_empty() {
            deck.retain(|card| OPENING.iter().all(|(_, kind)| kind != card));
            OPENING.into_iter().for_each(|(place, kind)| deck.insert(deck.len() - place, kind));
        }
        plan.extend(deck.pop().map(|kind| Fault {
            at,
            kind,
            target: rng.usize(..HOSTS),
            relay: rng.bool().then(|| rng.usize(..RELAYS)),
            lasts: match kind {
                Kind::ReceiverOutage(_) => PATIENCE + Duration::from_millis(rng.u64(2000..8000)),
                Kind::Pause | Kind::FreezeHostForLong => Duration::from_millis(rng.u64(30_000..60_000)),
                Kind::FreezeBrokerForLong => Duration::from_millis(rng.u64(60_000..90_000)),
                _ => Duration::from_millis(rng.u64(200..12_000)),
            },
        }));
        at += Duration::from_millis(rng.u64(..14_000));
    }
    plan
}

pub fn tally(plan: &[Fault]) -> String {
    let mut counts = BTreeMap::new();
    plan.iter().for_each(|fault| *counts.entry(fault.kind).or_insert(0) += 1);
    counts.iter().map(|(kind, count)| format!("{count} {kind:?}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_draws_the_same_plan_and_half_an_hour_has_every_kind_in_two_hundred_faults() {
        let span = Duration::from_secs(1800);
        for (product, seed) in (0..100).flat_map(|seed| [(Product::Kafka, seed), (Product::Rabbitmq, seed)]) {
            let plan = draw(product, seed, span);
            assert_eq!(plan, draw(product, seed, span));
            assert!(plan.len() >= 200);
            assert!(cards(product).iter().all(|(kind, _)| plan.iter().any(|fault| fault.kind == *kind)));
        }
    }

    #[test]
    fn two_minutes_have_a_migration_and_every_outage_of_the_receiver() {
        for seed in 0..100 {
            let plan = draw(Product::Kafka, seed, Duration::from_secs(120));
            assert!(OPENING.iter().all(|&(place, kind)| plan[place].kind == kind));
        }
    }
}

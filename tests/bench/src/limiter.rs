//! The limiter under a ceiling of 1,000, beside a fixed setting that knows the downstream's capacity.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test_support::{Crowd, Host, Receiver, eventually, plugin};

use crate::{
    orders,
    report::Figure,
    stage::{Stage, Topic},
};

const LATENCY: Duration = Duration::from_millis(50);
const CAPACITIES: [(&str, usize); 4] = [("at 50", 50), ("halved", 25), ("back at 50", 50), ("doubled", 100)];
const STRETCH_MS: u64 = 60_000;
/// More than the downstream can take in all the stretches.
const MESSAGES: u64 = 300_000;

struct Stretch {
    goodput: f64,
    error_share: f64,
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.fill("limiter", 1, stage.scaled(MESSAGES), orders::order);
    let time = Duration::from_millis(stage.scaled(STRETCH_MS));
    let capacities = CAPACITIES.map(|(_, capacity)| capacity);
    let adaptive = measure(stage, &topic, json!({ "concurrency": 1000 }), &capacities, time)?;
    let mut figures = Vec::new();
    for ((name, capacity), stretch) in CAPACITIES.into_iter().zip(adaptive) {
        let keys = json!({ "concurrency": capacity, "adaptive": false });
        let best = measure(stage, &topic, keys, &[capacity], time / 4)?[0].goodput;
        figures.extend([
            Figure::rate(format!("{name}: goodput"), stretch.goodput),
            Figure::ratio(format!("{name}: over the best fixed setting"), stretch.goodput / best)
                .at_least(0.85),
            Figure::ratio(format!("{name}: errors in 100 calls"), 100.0 * stretch.error_share).at_most(1.0),
        ]);
    }
    Ok(figures)
}

/// One host through a stretch at each capacity, counted at the receiver from its first answer.
fn measure(
    stage: &Stage,
    topic: &Topic,
    keys: Value,
    capacities: &[usize],
    time: Duration,
) -> Result<Vec<Stretch>> {
    let (crowd, capacity) = (Crowd::default(), Arc::new(AtomicUsize::new(capacities[0])));
    let in_force = capacity.clone();
    let receiver = Receiver::start(move |_| crowd.serve(in_force.load(Ordering::Relaxed), LATENCY));
    let url = receiver.url();
    let webhook =
        json!({ "handler": plugin("webhook"), "settings": { "url": url }, "allow": { "http": [url] } });
    let group = stage.fresh_group(topic);
    let mut host = Host::start(&stage.config(topic, &group, webhook).pipeline(&group.name, keys));
    eventually("the first answer", || receiver.accepted_count() > 0);

    let count = || (Instant::now(), receiver.accepted_count() as f64, receiver.refused_count() as f64);
    let stretch = |calls: &usize| {
        capacity.store(*calls, Ordering::Relaxed);
        let before = count();
        sleep(time);
        let after = count();
        let (accepted, refused) = (after.1 - before.1, after.2 - before.2);
        Stretch {
            goodput: accepted / (after.0 - before.0).as_secs_f64(),
            error_share: refused / (accepted + refused),
        }
    };
    let stretches = capacities.iter().map(stretch).collect();
    host.stop();
    ensure!((receiver.accepted_count() as u64) < topic.records, "the backlog ran out");
    let dead_letters = stage.kafka.count(&format!("{}.dlq", group.name));
    ensure!(dead_letters == 0, "{dead_letters} messages became dead letters");
    Ok(stretches)
}

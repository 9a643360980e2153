//! One tenant has sent a hundred windows to a downstream that is the limit, and a small one sends a trickle.

use std::{
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, eventually_within, plugin};

use crate::{
    report::Figure,
    stage::{PARTITIONS, Stage},
};

/// A hundred times the default `window.messages`.
const FLOOD: u64 = 10_000_000;
const KEYS: u64 = 1_000_000;
/// The downstream takes so many calls at once, of so many messages, in this time each.
const CALLS: u64 = 16;
const BATCH: u64 = 250;
const CALL_TIME: Duration = Duration::from_millis(80);
/// The small tenant sends this many, with keys on every partition, in each step.
const STEP: u64 = 50;
const STEP_TIME: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_mins(20);

#[derive(Default)]
struct Tally {
    /// Of the flood: how many have come, when the last did, and the next of each key.
    flood: u64,
    ended: Option<Instant>,
    next: Vec<u64>,
    out_of_turn: u64,
    /// Of the small tenant's messages: each number, and when it was answered.
    small: Vec<(u64, Instant)>,
}

fn message(tenant: &str, key: u64, number: u64) -> Record {
    Record::keyed(format!("{tenant}-{key}"), format!(r#"{{"n":{number}}}"#)).with_header("tenant", tenant)
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (flood, keys) = (stage.scaled(FLOOD), stage.scaled(KEYS));
    let topic = stage.fill("flood", PARTITIONS, flood, |number| message("flood", number % keys, number));
    let tally = Arc::new(Mutex::new(Tally { next: (0..keys).collect(), ..Tally::default() }));
    let (shared, group) = (tally.clone(), stage.fresh_group(&topic));
    let receiver = Receiver::start(move |request| {
        let (mut tally, mut items, at) =
            (shared.lock().expect("the tally"), Vec::new(), request.arrived + CALL_TIME);
        for line in request.body.lines().skip(1).step_by(2) {
            let number: u64 = line.trim_matches(|c: char| !c.is_ascii_digit()).parse().expect("a number");
            if number < flood {
                let expected = std::mem::replace(&mut tally.next[(number % keys) as usize], number + keys);
                tally.out_of_turn += u64::from(expected != number);
                (tally.flood, tally.ended) = (tally.flood + 1, Some(at));
            } else {
                tally.small.push((number - flood, at));
            }
            items.push(r#"{"index":{"status":201}}"#);
        }
        Reply::ok().with_body(format!(r#"{{"items":[{}]}}"#, items.join(","))).after(CALL_TIME)
    });
    let keys = json!({
        "handler": plugin("search-index"), "settings": { "url": receiver.url(), "index": "bench" },
        "allow": { "http": [receiver.url()] }, "concurrency": CALLS, "batch": { "max": BATCH, "linger": "10ms" },
        "fair": { "by": "header:tenant" },
    });
    let mut host = Host::start(&stage.config(&topic, &group, keys));
    let read = || tally.lock().expect("the tally");
    eventually_within(PATIENCE, "the flood begins", || read().flood > 0);
    let (began, mut sent) = (Instant::now(), Vec::new());
    host.reset_peak_rss();
    while read().flood < flood && began.elapsed() < PATIENCE {
        let (first, at) = (flood + sent.len() as u64 * STEP, *sent.push_mut(Instant::now()));
        stage.kafka.produce(&topic.name, (0..STEP).map(|key| message("small", key, first + key)));
        sleep(STEP_TIME.saturating_sub(at.elapsed()));
    }
    group.commits.await_no_lag_within(PATIENCE);
    let usage = host.usage();
    host.stop();

    let tally = read();
    ensure!(
        (tally.flood, tally.out_of_turn) == (flood, 0),
        "{} came, {} of them out of turn",
        tally.flood,
        tally.out_of_turn
    );
    ensure!(tally.small.len() as u64 == sent.len() as u64 * STEP, "the small tenant's count is wrong");
    let read_past =
        tally.small.iter().filter(|(number, _)| *number < STEP).map(|(_, at)| *at).max().unwrap_or(began);
    let delay = |(number, at): &(u64, Instant)| {
        Some(sent[(number / STEP) as usize]).filter(|sent| *sent >= read_past).map(|sent| *at - sent)
    };
    let mut delays = Vec::from_iter(tally.small.iter().filter_map(delay));
    delays.sort();
    ensure!(!delays.is_empty(), "the flood was over before it was read past");
    let pace = flood as f64 / (tally.ended.unwrap_or(began) - began).as_secs_f64();
    Ok(vec![
        Figure::millis("until the flood is read past", read_past - began),
        Figure::millis("the small tenant's p99 delay from then on", delays[delays.len() * 99 / 100])
            .at_most(2000.0),
        Figure::rate("the flood", pace),
        Figure::ratio(
            "of the downstream's capacity",
            pace * CALL_TIME.as_secs_f64() / (CALLS * BATCH) as f64,
        )
        .at_least(0.8),
        Figure::peak_memory("peak memory", usage),
    ])
}

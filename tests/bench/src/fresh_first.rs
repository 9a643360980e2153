//! New messages behind a backlog of millions, before and after a `kill -9`.
//!
//! The handler writes in bulk, so that the whole backlog can be counted at the receiver in the end.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin};

use crate::{
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const BACKLOG: u64 = 2_000_000;
const KEYS: u64 = 100_000;
/// New messages come in this many steps before the kill, and as many after it.
const STEPS: usize = 100;
const STEP: usize = 50;
const STEP_TIME: Duration = Duration::from_millis(100);
/// Until the receiver recovers, it takes at most a hundredth of the backlog a second.
const SLOW: Duration = Duration::from_millis(100);
const CONCURRENCY: u64 = 16;
const CALLS_PER_BACKLOG: u64 = 100 * 10 * CONCURRENCY;

fn document(number: u64) -> Record {
    Record::keyed((number % KEYS).to_string(), format!(r#"{{"n":{number}}}"#))
}

/// For each message: how often it came, and when it was first answered.
type Tally = Arc<Mutex<Vec<(u32, Option<Instant>)>>>;

fn receiver(tally: Tally, recovered: Switch) -> Receiver {
    Receiver::start(move |request| {
        let delay = if recovered.is_on() { Duration::ZERO } else { SLOW };
        let (mut tally, mut items) = (tally.lock().expect("the tally"), Vec::new());
        for line in request.body.lines().skip(1).step_by(2) {
            let number: usize = line.trim_matches(|c: char| !c.is_ascii_digit()).parse().expect("a number");
            tally[number] = (tally[number].0 + 1, tally[number].1.or(Some(request.arrived + delay)));
            items.push(r#"{"index":{"status":201}}"#);
        }
        Reply::ok().with_body(format!(r#"{{"items":[{}]}}"#, items.join(","))).after(delay)
    })
}

/// Sends these at a steady pace, and gives the time at which each step was handed to the producer.
fn trickle(stage: &Stage, topic: &str, numbers: Range<usize>, step: usize) -> Vec<Instant> {
    let send = |first: usize| {
        let sent = Instant::now();
        stage.kafka.produce(topic, (first as u64..(first + step) as u64).map(document));
        sleep(STEP_TIME.saturating_sub(sent.elapsed()));
        sent
    };
    numbers.step_by(step).map(send).collect()
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.fill("backlog", PARTITIONS, stage.scaled(BACKLOG), document);
    let (old, step) = (topic.records as usize, (stage.scaled(STEP as u64) as usize).max(1));
    let (before, after) = (old..old + STEPS * step, old + STEPS * step..old + 2 * STEPS * step);
    let (tally, recovered) = (Tally::new(Mutex::new(vec![(0, None); after.end])), Switch::default());
    let (receiver, group) = (receiver(tally.clone(), recovered.clone()), stage.fresh_group(&topic));
    let keys = json!({
        "handler": plugin("search-index"), "settings": { "url": receiver.url(), "index": "bench" },
        "allow": { "http": [receiver.url()], "reorder": true }, "concurrency": CONCURRENCY,
        "batch": { "max": (topic.records / CALLS_PER_BACKLOG).max(1), "linger": "10ms" },
        "commit_interval": "200ms",
    });
    let config = stage.config(&topic, &group, keys).client_properties(json!({ "session.timeout.ms": 6000 }));
    let mut host = Host::start(&config);

    let status =
        |host: &Host| host.weir(&["status", "--json"]).json_lines()[0]["hosts"][0]["pipelines"][0].clone();
    let await_cuts =
        |host: &Host| eventually("every partition is cut", || status(host)["backlog"]["cut"] == PARTITIONS);
    let worst_delay = |numbers: Range<usize>, sent: &[Instant]| {
        let answers =
            || Vec::from_iter(tally.lock().expect("the tally")[numbers.clone()].iter().map(|seen| seen.1));
        eventually("the new messages are done", || answers().iter().all(Option::is_some));
        let delays = answers().into_iter().flatten().enumerate().map(|(index, at)| at - sent[index / step]);
        delays.max().unwrap_or_default()
    };
    let count = |what: fn(u32) -> u32| {
        tally.lock().expect("the tally").iter().map(|seen| u64::from(what(seen.0))).sum::<u64>()
    };
    let repeats = || count(|times| times.saturating_sub(1));

    host.weir(&["backlog", "fresh-first", &group.name, "--json"]).json_lines();
    await_cuts(&host);
    let sent = trickle(stage, &topic.name, before.clone(), step);
    let delay_before = worst_delay(before, &sent);
    ensure!(repeats() == 0, "{} messages ran twice before the kill", repeats());

    host.kill();
    host.run();
    host.await_ready();
    await_cuts(&host);
    let sent = trickle(stage, &topic.name, after.clone(), step);
    let delay_after = worst_delay(after, &sent);
    let left = count(|times| u32::from(times == 0));
    ensure!(left > 0, "the backlog was gone before the measurement ended");

    recovered.turn_on();
    group.commits.await_no_lag_within(Duration::from_mins(15));
    let lost = count(|times| u32::from(times == 0));
    ensure!(lost == 0, "{lost} messages were lost");
    Ok(vec![
        Figure::millis("new messages' worst delay", delay_before).at_most(2000.0),
        Figure::millis("new messages' worst delay, after the restart", delay_after).at_most(2000.0),
        Figure::messages("backlog left by then", left),
        // What the receiver takes in one second.
        Figure::messages("repeats after kill -9", repeats()).at_most((topic.records / 100).max(160) as f64),
    ])
}

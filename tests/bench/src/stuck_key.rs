//! One key with 30% of a partition's million messages fails: the others' pace, the memory, and the repeats.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test_support::{
    Broker, Host, Rabbitmq, Receiver, Record, Reply, Rocketmq, Switch, eventually_within, plugin,
};

use crate::{report::Figure, stage::Stage};

const MESSAGES: u64 = 1_000_000;
const KEYS: u64 = 10_007;
const PATIENCE: Duration = Duration::from_mins(20);

fn is_stuck(number: u64) -> bool {
    number % 10 < 3
}

fn key(number: u64) -> u64 {
    if is_stuck(number) { KEYS } else { number % KEYS }
}

pub fn on_kafka(stage: &Stage) -> Result<Vec<Figure>> {
    compare(stage, &stage.kafka, json!({ "session.timeout.ms": 6000 }))
}

pub fn on_rabbitmq(stage: &Stage) -> Result<Vec<Figure>> {
    let server = weir_services::Rabbitmq::start(&[])?;
    compare(stage, &Rabbitmq::at(&server.url(), "quorum"), json!({}))
}

pub fn on_rocketmq(stage: &Stage) -> Result<Vec<Figure>> {
    let server = weir_services::Rocketmq::start(&[])?;
    compare(stage, &Rocketmq::at(&server.servers()), json!({}))
}

fn compare(stage: &Stage, broker: &dyn Broker, properties: Value) -> Result<Vec<Figure>> {
    let messages = stage.scaled(MESSAGES);
    let without = run(broker, &properties, messages, false)?;
    let with = run(broker, &properties, messages, true)?;
    let megabytes = |name, bytes: u64| Figure::new(name, bytes as f64 / 1e6, "MB");
    Ok(vec![
        Figure::rate("the others, with no stuck key", without.pace),
        Figure::rate("the others, beside it", with.pace),
        Figure::ratio("beside it, against without", with.pace / without.pace).at_least(0.5),
        megabytes("peak memory after a quarter", with.peak_bytes[0]),
        megabytes("peak memory at the end", with.peak_bytes[1]),
        Figure::messages("repeats of a crash, with no stuck key", without.repeats),
        // What finishes in two commit intervals, since a crash may come at any point of one.
        Figure::messages("repeats of a crash, beside it", with.repeats).at_most(without.pace * 0.6),
    ])
}

struct Outcome {
    pace: f64,
    peak_bytes: [u64; 2],
    repeats: u64,
}

/// The backlog, a kill within a tenth as much again, a second host, and the key's recovery.
fn run(broker: &dyn Broker, properties: &Value, messages: u64, has_stuck_key: bool) -> Result<Outcome> {
    let (name, recovery) = (if has_stuck_key { "with" } else { "without" }, Switch::default());
    let recovered = recovery.clone();
    let number_in = |body: &str| body.parse::<u64>().expect("a number");
    let receiver = Receiver::start(move |request| {
        Reply::status(if is_stuck(number_in(&request.body)) && !recovered.is_on() { 503 } else { 200 })
    });
    let topic = broker.topic(name, 1);
    let sent = |numbers: Range<u64>| numbers.filter(move |number| has_stuck_key || !is_stuck(*number));
    let send = |numbers| {
        broker.send(&topic, &mut sent(numbers).map(|it| Record::keyed(key(it).to_string(), it.to_string())))
    };
    let await_accepted = |count: u64| {
        eventually_within(PATIENCE, "more are accepted", || receiver.accepted_count() as u64 >= count);
    };
    let keys = json!({
        "topics": [topic], "handler": plugin("webhook"), "settings": { "url": receiver.url() },
        "allow": { "http": [receiver.url()] }, "retry": { "max_backoff": "2s" },
    });
    let config = broker
        .config()
        .client_properties(properties.clone())
        .pipeline(&broker.name(&format!("{name}-group")), keys);
    let (healthy, all) = (messages / 10 * 7, messages + messages / 10);

    send(0..messages);
    let mut first = Host::start(&config);
    await_accepted(1);
    let began = Instant::now();
    first.reset_peak_rss();
    let peak_bytes = [healthy / 4, healthy].map(|count| {
        await_accepted(count);
        first.usage().peak_rss_bytes
    });
    let pace = healthy as f64 / began.elapsed().as_secs_f64();

    first.stop();
    send(messages..all);
    first.run();
    await_accepted(healthy + healthy / 20);
    first.kill();
    first.run();
    await_accepted(healthy + healthy / 10);
    let mut second = Host::start(&config);
    first.stop();
    recovery.turn_on();
    let count = sent(0..all).count();
    await_accepted(count as u64);
    eventually_within(PATIENCE, "nothing is left", || {
        let status =
            second.weir(&["status", "--json"]).json_lines().remove(0)["hosts"][0]["pipelines"][0].take();
        status["lag"] == 0 && status["partitions"] == 1
    });
    second.stop();

    let (mut has_come, mut newest, mut repeats) = (vec![false; all as usize], HashMap::new(), 0);
    for number in receiver.accepted_bodies().iter().map(|body| number_in(body)) {
        if std::mem::replace(&mut has_come[number as usize], true) {
            repeats += 1;
        } else {
            ensure!(newest.insert(key(number), number) < Some(number), "{number} came out of order");
        }
    }
    ensure!(sent(0..all).all(|number| has_come[number as usize]), "some were lost");
    Ok(Outcome { pace, peak_bytes, repeats })
}

//! Each row of the runbook, carried out and undone on the page alone.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weir_test_support::{
    Broker, Config, Host, Kafka, Rabbitmq, Receiver, Record, Reply, Switch, eventually, free_address,
};

use super::browser::{Browser, link};
use crate::scene::webhook;

/// Each has the trouble of one row, and posts to a path of its name.
fn pipelines() -> [(&'static str, Value); 6] {
    [
        ("stuck", json!({ "retry": { "exhausted": "hold" } })),
        ("poison", json!({})),
        ("blind", json!({ "priority": { "from": "json:/type" } })),
        ("narrow", json!({ "concurrency": 1, "sla": "10s" })),
        ("release", json!({})),
        ("busy", json!({ "concurrency": 1 })),
    ]
}

fn downstream(fixed: Switch) -> Receiver {
    Receiver::start(move |request| match (request.path.as_str(), request.body.as_str()) {
        ("/wrong", _) => Reply::status(404),
        _ if fixed.is_on() => Reply::ok(),
        ("/stuck", "stuck-0") => Reply::status(500),
        ("/poison", _) => Reply::status(422),
        ("/narrow" | "/busy", _) => Reply::ok().after(Duration::from_millis(400)),
        _ => Reply::ok(),
    })
}

fn carry_out(broker: impl Broker, has_log: bool) {
    let fixed = Switch::default();
    let receiver = downstream(fixed.clone());
    let config = pipelines().into_iter().fold(broker.config(), |config: Config, (name, keys)| {
        let own = json!({
            "group": broker.name(&format!("{name}-group")),
            "settings": { "url": format!("{}/{name}", receiver.url()) },
        });
        let usual = webhook(&broker.topic(name, 1), &receiver);
        config.pipeline(name, usual).pipeline(name, own).pipeline(name, keys)
    });
    let send = |name: &str, numbers: std::ops::Range<u32>| {
        let record = |number| {
            Record::keyed(format!("key-{}", number % 5), format!("{name}-{number}"))
                .with_header("class", "background")
                .with_header("tenant", "acme")
        };
        broker.send(&broker.name(name), &mut numbers.map(record));
    };
    let host = Host::start(&config);
    send("poison", 0..150);
    send("busy", 0..1000);

    let given =
        json!({ "link": link(&host, &[]), "hasLog": has_log, "wrong": format!("{}/wrong", receiver.url()) });
    let (began, mut sent) = (Instant::now(), 0);
    Browser::run("runbook", given).accompany(|cues| {
        if cues.contains(&"fix the downstream") {
            fixed.turn_on();
        }
        let due = (began.elapsed().as_secs_f64() * 5.0) as u32;
        if due >= sent + 2 {
            ["stuck", "blind", "narrow", "release"].into_iter().for_each(|name| send(name, sent..due));
            sent = due;
        }
    });

    let accepted_of = |name: &str| {
        let mut bodies = receiver.accepted_bodies();
        bodies.retain(|body| body.starts_with(name));
        bodies.sort();
        bodies.dedup();
        bodies.len() as u32
    };
    let whole = [("stuck", sent), ("release", sent), ("poison", 150)]
        .into_iter()
        .chain(has_log.then_some(("busy", 1000)));
    whole.for_each(|(name, count)| {
        eventually(&format!("nothing of {name} is lost"), || accepted_of(name) == count)
    });
    let status = host.weir(&["status"]).stdout;
    assert!(!status.contains("changed"), "{status}");
}

#[test]
fn on_kafka() {
    carry_out(Kafka::shared(), true);
}

#[test]
fn on_rabbitmq() {
    carry_out(Rabbitmq::shared("quorum"), false);
}

#[test]
fn a_new_host_is_run_without_its_store() {
    let (kafka, receiver) = (Kafka::shared(), Receiver::accepting());
    let mut keys = webhook(&kafka.topic("orders", 1), &receiver);
    keys["group"] = json!(kafka.name("workers"));
    let store = json!({ "store": { "url": format!("postgres://weir@{}/weir", free_address()) } });
    let mut host = Host::install(&kafka.config().pipeline("orders", keys).with(store));
    host.run();
    eventually("the host answers", || host.weir(&["status"]).stdout.contains("NOT RUNNING"));
    kafka.produce(&kafka.name("orders"), [Record::new("first")]);

    Browser::run("storeless", json!({ "link": link(&host, &[]) })).finish();
    eventually("the message runs", || receiver.accepted_count() == 1);
}

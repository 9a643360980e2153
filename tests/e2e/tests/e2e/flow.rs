//! Flow control: outages, the limiter, the automatic rate and the limit on rejects.
//!
//! `E2E_FULL_SIZE=1` makes the outage last two minutes.

use std::{collections::BTreeSet, env, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{
    Crowd, Host, Kafka, Receiver, Record, Reply, Switch, eventually, free_address, plugin, throughout,
};

use crate::{
    operator::{Operator, assert_says},
    scene::{A_WHILE, Scene, numbered},
};

const BUSY_MESSAGES: u32 = 600;
const QUIET_MESSAGES: u32 = 2;

#[test]
fn an_outage_of_any_kind_dead_letters_nothing_busy_or_quiet_and_poison_still_gets_there() {
    let full_size = env::var("E2E_FULL_SIZE").is_ok_and(|value| value == "1");
    let outage = Duration::from_secs(if full_size { 120 } else { 15 });
    let (kafka, down, fixed, closed_port) =
        (Kafka::shared(), Switch::default(), Switch::default(), free_address());
    let (is_down, is_fixed) = (down.clone(), fixed.clone());
    // A pipeline posts to a path that begins with the status that it gets in the outage.
    let receiver = Receiver::start(move |request| match request.path[1..4].parse() {
        Ok(status) if is_down.is_on() && !is_fixed.is_on() => Reply::status(status),
        _ => healthy(&request.body),
    });
    let refusing = Receiver::start_at(&closed_port, |request| healthy(&request.body));

    let (mut config, mut pipelines) = (kafka.config(), Vec::new());
    for (kind, origin) in [("500", receiver.url()), ("401", receiver.url()), ("refused", refusing.url())] {
        for (traffic, messages) in [("busy", BUSY_MESSAGES), ("quiet", QUIET_MESSAGES)] {
            let name = format!("{kind}-{traffic}");
            let (topic, group) = (kafka.topic(&name, 1), kafka.name(&format!("{name}-workers")));
            let keys = json!({
                "topics": [topic],
                "group": group,
                "handler": plugin("webhook"),
                "settings": { "url": format!("{origin}/{name}") },
                "allow": { "http": [origin] },
                "retry": { "max_backoff": "2s" },
            });
            config = config.pipeline(&name, keys);
            kafka.produce(&topic, [Record::new("before")]);
            pipelines.push((kafka.group(&group, &topic), name, topic, format!("{group}.dlq"), messages));
        }
    }
    let _host = Host::start(&config);
    pipelines.iter().for_each(|(group, ..)| group.await_no_lag());

    down.turn_on();
    drop(refusing);
    for (_, _, topic, _, messages) in &pipelines {
        kafka.produce(topic, numbered(0..*messages, 300));
    }
    throughout(outage, "nothing succeeds", || receiver.accepted_count() == 4);
    for (group, name, _, dead_letters, _) in &pipelines {
        assert_eq!((group.committed(), kafka.count(dead_letters)), (1, 0), "{name}");
    }
    assert!(receiver.requests_to("/500-quiet") > 5 * QUIET_MESSAGES as usize, "the attempts would be spent");

    fixed.turn_on();
    let reopened = Receiver::start_at(&closed_port, |request| healthy(&request.body));
    pipelines.iter().for_each(|(group, ..)| group.await_no_lag());
    let accepted = [receiver.accepted(), reopened.accepted()].concat();
    for (_, name, topic, dead_letters, messages) in &pipelines {
        let own = accepted.iter().filter(|request| request.path[1..] == **name && request.body != "before");
        let bodies: BTreeSet<_> = own.map(|request| &request.body).collect();
        assert_eq!((bodies.len(), kafka.count(dead_letters)), (*messages as usize, 0), "{name}");
        kafka.produce(topic, [Record::new("poison")]);
    }

    let tries = |name: &str| {
        let requests = [receiver.requests(), reopened.requests()].concat();
        requests.iter().filter(|request| request.path[1..] == *name && request.body == "poison").count()
    };
    for (_, name, topic, ..) in &pipelines {
        eventually("the poison is tried", || tries(name) > 0);
        kafka.produce(topic, [Record::new("after")]);
    }
    for (_, name, _, dead_letters, _) in &pipelines {
        let letters: Vec<_> = kafka.await_records(dead_letters, 1).iter().map(Record::text).collect();
        assert_eq!(letters, ["poison"], "{name}");
    }
}

fn healthy(body: &str) -> Reply {
    Reply::status(if body == "poison" { 500 } else { 200 })
}

#[test]
fn the_limiter_stays_near_what_the_downstream_can_take() {
    let crowd = Crowd::default();
    let scene = Scene::new(1, Receiver::start(move |_| crowd.serve(20, Duration::from_millis(100))));
    scene.send(numbered(0..20_000, 20_000));
    let host = Host::start(&scene.config(json!({ "concurrency": 1000 })));
    scene.await_accepted(1500);
    eventually("the status names the limiter", || {
        let status = host.status();
        status["limited_by"] == "limiter" && status["limit"].as_u64() <= Some(60)
    });
    // The slow start's overshoot is over by now.
    let (accepted, refused) = (scene.receiver.accepted_count(), scene.receiver.refused_count());
    scene.await_accepted(accepted + 1500);
    let failures = scene.receiver.refused_count() - refused;
    assert!(failures < 150, "{failures} failures");
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn an_automatic_rate_is_halved_while_the_query_shows_a_high_load() {
    let prometheus = Receiver::start(|request| {
        assert_eq!(request.path, "/metrics/api/v1/query");
        let series = ["0.2", "0.95", "NaN"].map(|value| json!({ "metric": {}, "value": [0, value] }));
        Reply::ok().with_body(json!({ "data": { "resultType": "vector", "result": series } }).to_string())
    });
    let scene = Scene::new(1, Receiver::start(|_| Reply::ok().after(Duration::from_millis(20))));
    scene.send(numbered(0..3000, 3000));
    let keys =
        json!({ "concurrency": 2, "rate": "auto", "rate_interval": "1s", "downstream_load": "db_cpu" });
    let url = format!("{}/metrics/", prometheus.url());
    let host = Host::start(&scene.config(keys).with(json!({ "prometheus": { "url": url } })));

    eventually("the rate falls", || host.status()["rate_limit"].as_f64().is_some_and(|rate| rate < 10.0));
    let status = host.status();
    assert_eq!((&status["downstream_load"], &status["limited_by"]), (&json!(0.95), &json!("rate")));
    eventually("a step is journalled", || entry(&host, "rate").is_some());
    assert_says(&entry(&host, "rate").unwrap()["reason"].to_string(), "95%");

    drop(prometheus);
    eventually("the load is unknown", || host.status()["downstream_load"].is_null());
    assert_says(&host.status()["problems"].to_string(), "cannot reach prometheus");
}

#[test]
fn a_pipeline_that_rejects_everything_is_paused_until_it_is_resumed() {
    let fixed = Switch::default();
    let is_fixed = fixed.clone();
    let scene =
        Scene::new(1, Receiver::start(move |_| Reply::status(if is_fixed.is_on() { 200 } else { 400 })));
    scene.send(numbered(0..500, 500));
    let host = Host::start(&scene.config(json!({ "concurrency": 8, "max_reject_share": 0.5 })));

    eventually("it is paused", || host.status()["paused"] == true);
    let pause = entry(&host, "pause").expect("a journal entry");
    assert_eq!(pause["by"], "weir");
    assert_says(&pause["reason"].to_string(), "51 of the last 100");
    throughout(A_WHILE, "nothing more is tried", || scene.receiver.requests().len() <= 51 + 8);

    fixed.turn_on();
    host.order("resume", &[]);
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count() as u64 + scene.dead_letter_count(), 500);
    assert!(scene.dead_letter_count() <= 51 + 8);
}

fn entry(host: &Host, action: &str) -> Option<Value> {
    host.journal().into_iter().find(|entry| entry["action"] == action)
}

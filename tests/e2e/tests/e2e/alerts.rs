//! Alerts, as a webhook receives them.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use serde_json::{Value, json};
use weir_services::Postgres;
use weir_test_support::{Host, Receiver, Record, Reply, Site, Switch, eventually, throughout};

use crate::{
    metrics::Page,
    operator::Operator,
    scene::{Scene, numbered},
};

/// Longer than a host waits before it speaks for its fleet.
const TAKEOVER: Duration = Duration::from_secs(6);

/// The accepted alerts of one kind, each with its sender as `host`.
fn alerts(chat: &Receiver, kind: &str) -> Vec<Value> {
    let mut found = Vec::new();
    for body in chat.accepted_bodies() {
        let body: Value = serde_json::from_str(&body).unwrap();
        for alert in body["alerts"].as_array().unwrap().iter().filter(|alert| alert["kind"] == kind) {
            assert!(body["text"].as_str().unwrap().lines().any(|line| alert["text"] == line), "{body}");
            let mut alert = alert.clone();
            alert["host"] = body["host"].clone();
            found.push(alert);
        }
    }
    found
}

fn statuses(chat: &Receiver, kind: &str) -> Vec<Value> {
    alerts(chat, kind).iter().map(|alert| alert["status"].clone()).collect()
}

fn down_until(fixed: &Switch) -> Receiver {
    let fixed = fixed.clone();
    Receiver::start(move |request| match &*request.body {
        "bad" => Reply::status(400).with_body("<!channel> card 4111"),
        _ if fixed.is_on() => Reply::ok(),
        _ => Reply::status(503),
    })
}

#[test]
fn an_outage_raises_each_kind_of_alert_and_its_end_resolves_them() {
    let (fixed, chat) = (Switch::default(), Receiver::accepting());
    let scene = Scene::new(1, down_until(&fixed));
    let brief = scene.kafka.name("brief");
    scene.kafka.create_topic(&brief, 1, &[("retention.ms", "20000")]);
    let playbook =
        json!({ "interval": "2s", "average": "2s", "cool_down": { "yellow": "1s", "orange": "1s" } });
    let webhook =
        json!({ "url": chat.url(), "interval": "1s", "headers": { "Authorization": "Bearer t0ken" } });
    let config = scene.config(json!({ "topics": [scene.topic, brief], "sla": "6s", "playbook": playbook }));
    let host = Host::start(&config.with(json!({ "alerts": webhook })));
    throughout(TAKEOVER, "a calm host says nothing", || chat.requests().is_empty());

    scene.send([Record::new("bad"), Record::new("bad")].into_iter().chain(numbered(0..20, 20)));
    let kinds = ["level", "sla", "retention", "breaker", "dead-letters"];
    eventually("every kind fires", || kinds.iter().all(|kind| !alerts(&chat, kind).is_empty()));
    fixed.turn_on();
    let is_resolved = |kind: &&str| statuses(&chat, kind).last().is_some_and(|status| status == "resolved");
    eventually("every kind is resolved", || kinds.iter().all(is_resolved));

    assert_eq!(statuses(&chat, "breaker"), ["firing", "resolved"]);
    let dead_letters = alerts(&chat, "dead-letters");
    assert_eq!(dead_letters.iter().filter_map(|alert| alert["dead_letters"].as_u64()).sum::<u64>(), 2);
    let missed = alerts(&chat, "sla").into_iter().find(|alert| alert["level"] == "red").unwrap();
    assert!(
        missed["text"].as_str().unwrap().starts_with("[RED] orders: the SLA of 6s is missed. Lag is 20,")
    );
    assert!(missed["pipeline"] == "orders" && missed["oldest_age_ms"].as_u64() >= Some(6000), "{missed}");
    for request in chat.requests() {
        assert_eq!(request.headers["authorization"], "Bearer t0ken");
        assert_eq!(request.headers["content-type"], "application/json");
        assert!(!request.body.contains(['<', '>', '&']), "{}", request.body);
    }
    assert!(!host.log().contains("t0ken"));
}

#[test]
fn a_fleet_says_each_thing_once_though_its_speaker_leaves() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let (fixed, chat) = (Switch::default(), Receiver::accepting());
    let scene = Scene::new(8, down_until(&fixed));
    // A rebalance closes a breaker for a moment, which an interval of a second might take for the end.
    let webhook = json!({ "url": chat.url(), "interval": "10s", "on": "breaker" });
    let config = scene.config(json!({})).with(json!({ "store": { "url": store.url() }, "alerts": webhook }));
    let mut hosts = [(); 2].map(|()| Host::start(&config));
    let seen = |holds: fn(&Value) -> bool| hosts[0].fleet().iter().filter(|it| holds(it)).count() == 2;
    eventually("each host has partitions", || seen(|status| status["partitions"] != 0));
    scene.send(numbered(0..200, 200));
    eventually("both breakers open", || seen(|status| status["breaker"] == "open"));
    eventually("one host says so", || !chat.requests().is_empty());
    throughout(TAKEOVER / 2, "the other does not", || alerts(&chat, "breaker").len() <= 1);

    let speaker = alerts(&chat, "breaker")[0]["host"].as_str().unwrap().to_owned();
    hosts.iter_mut().find(|host| host.log().contains(&format!("host={speaker:?}"))).unwrap().stop();
    throughout(TAKEOVER, "its successor repeats nothing", || alerts(&chat, "breaker").len() == 1);
    fixed.turn_on();
    eventually("its successor resolves it", || statuses(&chat, "breaker") == ["firing", "resolved"]);
    assert_ne!(alerts(&chat, "breaker")[1]["host"], speaker);
}

#[test]
fn a_webhook_is_tried_until_it_takes_an_alert_whatever_it_answers_and_holds_up_no_message() {
    let requests = AtomicU32::new(0);
    let chat = Receiver::start(move |_| match requests.fetch_add(1, Ordering::SeqCst) {
        0 => Reply::status(503),
        1 => Reply::status(404),
        2 => Reply::ok(),
        _ => Reply::ok().once(&Switch::default()),
    });
    let fixed = Switch::default();
    fixed.turn_on();
    let scene = Scene::new(1, down_until(&fixed));
    let webhook = json!({ "url": format!("{}/hunter2", chat.url()), "interval": "1s" });
    let mut host = Host::start(&scene.config(json!({})).with(json!({ "alerts": webhook })));
    scene.send([Record::new("bad")]);
    eventually("the next alert's request hangs", || chat.requests().len() >= 4);
    let tries = chat.requests();
    assert!(
        tries[..3]
            .iter()
            .all(|it| it.body == tries[0].body && it.idempotency_key == tries[0].idempotency_key)
    );
    assert_ne!(tries[3].idempotency_key, tries[0].idempotency_key);
    host.await_warning(&["has not taken", "404"]);
    let count = |page: &Page, result| page.sum("weir_alerts_total", &[("result", result)]);
    Page::once(&host, "the first failed, and was sent", |page| {
        [count(page, "sent"), count(page, "failed")] == [1.0; 2]
    });

    scene.send(numbered(0..50, 5));
    scene.await_accepted(50);
    host.stop();
    assert!(!host.log().contains("hunter2"));
}

#[test]
fn an_alert_is_sent_and_resolved_though_the_only_host_restarts_before_each() {
    let (is_up, fixed) = (Switch::default(), Switch::default());
    let chat = down_until(&is_up);
    let scene = Scene::new(1, down_until(&fixed));
    let config = |interval| {
        let webhook = json!({ "url": chat.url(), "interval": interval, "on": "dead-letters" });
        scene.config(json!({})).with(json!({ "alerts": webhook }))
    };
    fixed.turn_on();
    let mut host = Host::start(&config("1h"));
    scene.send([Record::new("bad")]);
    eventually("the webhook fails", || chat.refused_count() > 0);
    scene.group.await_no_lag();
    host.stop();

    is_up.turn_on();
    host.run();
    eventually("the alert is sent", || !statuses(&chat, "dead-letters").is_empty());
    host.stop();

    host.configure(&config("1s"));
    host.run();
    eventually("the alert is resolved", || statuses(&chat, "dead-letters").len() > 1);
    assert_eq!(statuses(&chat, "dead-letters"), ["firing", "resolved"]);
}

#[test]
fn a_webhook_that_refuses_batches_and_one_alert_gets_the_others() {
    let chat = Receiver::start(|request| {
        let body: Value = serde_json::from_str(&request.body).unwrap();
        match &body["alerts"].as_array().unwrap()[..] {
            [alert] if alert["kind"] == "dead-letters" && alert["status"] == "firing" => Reply::status(400),
            [_] => Reply::ok(),
            _ => Reply::status(413),
        }
    });
    let scene = Scene::new(1, down_until(&Switch::default()));
    let webhook = json!({ "url": chat.url(), "interval": "1s", "on": ["dead-letters", "breaker"] });
    let host = Host::start(&scene.config(json!({})).with(json!({ "alerts": webhook })));
    scene.send([Record::new("bad")]);
    eventually("an alert is refused", || chat.refused_count() > 0);
    scene.send(numbered(0..20, 20));
    eventually("the one behind it is sent", || statuses(&chat, "breaker") == ["firing"]);
    host.await_warning(&["giving it up", "1 new dead letter"]);
    eventually("its own kind goes on", || statuses(&chat, "dead-letters") == ["resolved"]);
}

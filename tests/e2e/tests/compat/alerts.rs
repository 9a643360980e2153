//! Alerts through an outage of real length.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{
    Host, Kafka, Receiver, Record, Reply, Switch, eventually, eventually_within, plugin,
};

const OUTAGE: Duration = Duration::from_secs(300);

#[test]
fn an_alert_is_sent_and_resolved_after_its_webhook_was_down_for_five_minutes() {
    let (is_up, kafka) = (Switch::default(), Kafka::shared());
    let seen = is_up.clone();
    let chat = Receiver::start(move |_| Reply::status(if seen.is_on() { 200 } else { 503 }));
    let topic = kafka.topic("orders", 1);
    let pipeline =
        json!({ "topics": [topic], "group": kafka.name("workers"), "handler": plugin("validate") });
    let webhook = json!({ "url": chat.url(), "interval": "1s", "on": "dead-letters" });
    let _host = Host::start(&kafka.config().pipeline("orders", pipeline).with(json!({ "alerts": webhook })));
    kafka.produce(&topic, [Record::new("no order")]);
    eventually("the webhook fails", || chat.refused_count() > 0);
    sleep(OUTAGE);

    is_up.turn_on();
    let statuses = || {
        let bodies =
            chat.accepted_bodies().into_iter().map(|body| serde_json::from_str::<Value>(&body).unwrap());
        let alerts = bodies.flat_map(|body| body["alerts"].as_array().unwrap().clone());
        Vec::from_iter(alerts.map(|alert| alert["status"].clone()))
    };
    eventually_within(Duration::from_secs(90), "two alerts arrive", || statuses().len() >= 2);
    assert_eq!(statuses(), ["firing", "resolved"]);
}

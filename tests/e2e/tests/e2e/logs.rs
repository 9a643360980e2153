//! Logs with gaps, a lost start, or one message that holds the commit.

use serde_json::json;
use weir_test_support::{DEADLINE, Host, Kafka, Receiver, Record, eventually, eventually_within, plugin};

use crate::{
    metrics::Page,
    operator::{Operator, assert_says},
    scene::{Scene, number_of, numbered},
};

#[test]
fn commits_pass_the_gaps_of_a_compacted_topic() {
    let kafka = Kafka::shared();
    let (topic, group_name) = (kafka.name("orders"), kafka.name("workers"));
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    kafka.create_topic(&topic, 1, &settings);
    let group = kafka.group(&group_name, &topic);
    let scene = Scene { receiver: Receiver::accepting(), topic, group_name, group, kafka };

    // Every ten thousandth has a key of its own, and so stays.
    let key = |number: u32| if number.is_multiple_of(10_000) { number.to_string() } else { "again".into() };
    let send =
        |numbers: std::ops::Range<u32>| scene.send(numbers.map(|n| Record::keyed(key(n), n.to_string())));
    let mut sent = 50_000;
    send(0..sent);
    eventually("the cleaner has run", || {
        send(sent..sent + 1);
        sent += 1;
        scene.kafka.read(&scene.topic).len() < 1000
    });

    let _host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();
    assert_eq!(scene.group.finished_ranges(), [""]);
    let arrived: Vec<_> = scene.receiver.accepted_bodies().iter().map(|body| number_of(body)).collect();
    assert!([0, 10_000, 20_000, 30_000, 40_000, sent - 1].iter().all(|kept| arrived.contains(kept)));
}

#[test]
fn the_journal_and_a_metric_say_how_many_records_retention_took() {
    let scene = Scene::new(1, Receiver::accepting());
    scene.send(numbered(0..100, 10));
    scene.group.commit(&[20]);
    scene.kafka.delete_records(&scene.topic, 0, 70);

    let host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();
    scene.assert_first_deliveries(70..100, 10);
    Page::once(&host, "they are counted", |page| page.sum("weir_expired_messages_total", &[]) == 50.0);
    eventually("they are journalled", || !host.journal().is_empty());
    assert_says(&json!(host.journal()).to_string(), "retention deleted 50 offsets");
}

#[test]
fn a_million_finish_behind_a_stuck_message_in_flat_memory_and_it_alone_is_the_lag() {
    const GROWTH_ALLOWED_BYTES: u64 = 30_000_000;
    let scene = Scene::new(1, Receiver::accepting());
    let keys = json!({
        "handler": plugin("misbehave"),
        "retry": { "exhausted": "hold" },
        "window": { "messages": 10_000 },
    });
    let mut host = Host::start(&scene.config(keys));
    scene.send([Record::keyed("stuck", "retry")]);
    let mut finish = |numbers: std::ops::Range<u64>| {
        scene.send(numbers.clone().map(|number| Record::keyed(number.to_string(), "harmless")));
        eventually_within(DEADLINE * 3, "they finish", || host.counter("done") == numbers.end);
        host.usage().peak_rss_bytes
    };
    let (early, late) = (finish(0..200_000), finish(200_000..1_000_000));
    assert!(late < early + GROWTH_ALLOWED_BYTES, "memory grew from {early} to {late}");

    eventually("the lag is one", || host.status()["lag"] == 1);
    assert_eq!(host.status()["stuck"][0]["offset"], 0);
    host.stop();
    let commit = scene.group.commits().remove(0);
    assert!(commit.offset == 0 && (1..40).contains(&scene.group.finished_ranges()[0].len()), "{commit:?}");
}

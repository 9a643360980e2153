//! What each release stored, and was built on, still works. The files in `tests/frozen` never change.

use std::{fs, path::Path};

use serde_json::{Value, json};
use weir_e2e::{DEAD_LETTERS, GROUP, TOPIC, fill, frozen_dir, install, order, start};
use weir_services::Postgres;
use weir_test_support::{Commit, Host, Kafka, Receiver, Record, Site, eventually, free_address};

use crate::operator::{Operator, assert_says};

fn for_each_release(test: impl Fn(&Path, &Kafka)) {
    assert!(frozen_dir().join("0.1.0").is_dir());
    for release in fs::read_dir(frozen_dir()).unwrap() {
        let broker = weir_services::Kafka::start(&[]).unwrap();
        test(&release.unwrap().path(), &Kafka::at(&broker.servers()));
    }
}

#[test]
fn a_release_on_sqlite_is_taken_over_whole() {
    for_each_release(|release, kafka| {
        let letter = restore_broker(release, kafka);
        let chat = Receiver::accepting();
        let mut host = install(release, kafka, None, chat.url());
        fs::rename(host.dir().join("sqlite"), host.dir().join("weir-data")).unwrap();
        host.run();
        host.await_ready();
        goes_on_where_it_stopped(&host, kafka, &letter);
        // That release stored neither alerts nor how far back its ids reach.
        if !release.ends_with("0.1.0") {
            eventually("the alert that it could not send is sent", || {
                chat.accepted_bodies().concat().contains("1 new dead letter")
            });
            let in_2024 = Some(1_720_000_000_000);
            kafka.produce(TOPIC, [Record { timestamp_ms: in_2024, ..order("old", "echo") }]);
            let refusal = host.refusal("replay", &["--since", "2024-01-01T00:00:00Z"]);
            assert_says(&refusal, "--force");
        }
    });
}

#[test]
fn a_release_on_postgres_is_taken_over_whole() {
    for_each_release(|release, kafka| {
        let letter = restore_broker(release, kafka);
        let site = Site::reserve();
        let store = restore_postgres(release, &site);
        goes_on_where_it_stopped(&start(release, kafka, Some(&store.url())), kafka, &letter);
    });
}

#[test]
fn what_a_release_kept_while_postgres_was_down_reaches_the_store() {
    for_each_release(|release, kafka| {
        restore_broker(release, kafka);
        let site = Site::reserve();
        let store = restore_postgres(release, &site);
        let url = store.url();
        let mut host = install(release, kafka, Some(&url), &format!("http://{}", free_address()));
        fs::rename(host.dir().join("outage"), host.dir().join("weir-data")).unwrap();
        host.run();
        host.await_ready();
        assert_says(&host.weir(&["status"]).stdout, "concurrency 5");
        eventually("the host has caught up with the store", || {
            host.weir(&["status", "--json"]).json_lines()[0]["store_problem"].is_null()
        });
        eventually("the store has this host's own changes", || host.status()["only_here"] == false);
        host.order("mode", &["degraded"]);
        host.stop();

        let other = start(release, kafka, Some(&url));
        assert_says(&other.weir(&["status"]).stdout, "concurrency 5");
        assert!(other.journal().iter().any(|entry| entry["reason"] == "in the outage"));
        assert_eq!(other.dropped(), 2);
        kafka.produce(TOPIC, [order("malformed", "echo")]);
        eventually("the plugin that was swapped in then rejects it", || {
            kafka.read(DEAD_LETTERS).iter().any(|letter| letter.text() == "for malformed")
        });
    });
}

fn restore_postgres(release: &Path, site: &Site) -> Postgres {
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    store.load(&release.join("postgres.sql")).unwrap();
    store
}

/// Returns the dead letter.
fn restore_broker(release: &Path, kafka: &Kafka) -> Record {
    let stored: Value = serde_json::from_slice(&fs::read(release.join("broker.json")).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    fill(kafka);
    let (offset, metadata) =
        (stored["commit"]["offset"].as_i64().unwrap(), text(&stored["commit"]["metadata"]));
    kafka.group(GROUP, TOPIC).commit_whole([Commit { offset, metadata }]);

    let stored = &stored["dead_letter"];
    let letter = stored["headers"]
        .as_array()
        .unwrap()
        .iter()
        .fold(Record::keyed(text(&stored["key"]), text(&stored["payload"])), |letter, header| {
            letter.with_header(text(&header[0]), text(&header[1]))
        });
    kafka.create_topic(DEAD_LETTERS, 1, &[]);
    kafka.produce(DEAD_LETTERS, [letter.clone()]);
    letter
}

fn goes_on_where_it_stopped(host: &Host, kafka: &Kafka, letter: &Record) {
    // The commit's metadata: of six records only the unfinished one is read.
    eventually("offset 1 runs again", || host.status()["stuck"][0]["offset"] == 1);
    assert_eq!(["done", "duplicates", "dead_letters", "dropped"].map(|name| host.counter(name)), [0; 4]);

    // The ids, the value, the swap's setting, and both plugins.
    kafka.produce(TOPIC, [order("id-0", "echo"), order("kv", "echo"), order("new", "kv")]);
    let answer = kafka.await_records("swapped", 1).remove(0);
    assert_eq!(answer.text(), json!(["kept", "for new", null]).to_string());
    eventually("an early and a late id are known", || host.counter("duplicates") == 2);

    // A record that is too large for the packed export.
    let large =
        Record::keyed("large", vec![b'x'; 10_000]).with_header("id", "large").with_header("do", "echo");
    kafka.produce(TOPIC, [large.clone()]);
    eventually("it is echoed", || kafka.read("swapped").iter().any(|echo| echo.payload == large.payload));

    // The command, and the journal with its dropped range.
    assert_says(&host.weir(&["status"]).stdout, "concurrency 7");
    assert!(host.journal().iter().any(|entry| entry["reason"] == "to be kept" && entry["by"] == "release"));
    assert_eq!(host.make_good(), 1);

    // The policy still decides.
    let dropped = host.counter("dropped");
    kafka.produce(TOPIC, [order("unwanted", "drop")]);
    eventually("the policy drops it", || host.counter("dropped") > dropped);

    // The dead letter keeps its id and origin through a replay.
    let listed = host.weir(&["dlq", "list", TOPIC, "--json"]).json_lines().remove(0);
    assert_eq!((&listed["id"], &listed["offset"]), (&json!(letter.header("weir-id")), &json!(3)));
    for name in ["reason", "plugin"] {
        assert_eq!(listed[name], letter.header(&format!("weir-{name}")));
    }
    let has_class = letter.headers.iter().any(|(name, _)| name == b"weir-reason-class");
    assert_eq!(listed["class"], letter.header(if has_class { "weir-reason-class" } else { "weir-reason" }));
    assert_eq!(listed["attempts"], 1);
    host.weir(&["dlq", "replay", TOPIC, "--json", "--key", "id-3"]).json_lines();
    eventually("it is rejected again", || {
        let again = kafka.read(DEAD_LETTERS).into_iter().skip(1).find(|again| again.key == letter.key);
        again.is_some_and(|again| {
            ["weir-id", "weir-offset", "weir-timestamp", "weir-priority"]
                .iter()
                .all(|name| again.header(name) == letter.header(name))
        })
    });

    // The plugin that only the store has, which uses the clock.
    host.order("mode", &["degraded"]);
    kafka.produce(TOPIC, [order("degraded", "reject")]);
    eventually("the degraded handler takes it", || host.counter("degraded") > 0);
}

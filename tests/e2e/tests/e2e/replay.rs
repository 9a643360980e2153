//! What `weir replay` selects: a time range, or the ranges of a journal entry. And how far back it may reach.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use weir_services::Postgres;
use weir_test_support::{
    Host, Kafka, Receiver, Record, Reply, Site, eventually, free_address, get_json, plugin, throughout,
};

use crate::{
    operator::{Operator, assert_says, by_header},
    scene::{A_WHILE, PIPELINE, Scene, number_of, numbered, sorted, webhook},
};

/// A moment that no record shares.
pub fn moment() -> String {
    sleep(Duration::from_millis(5));
    let now = jiff::Timestamp::now();
    sleep(Duration::from_millis(5));
    now.to_string()
}

#[test]
fn only_the_range_is_replayed_and_it_passes_the_idempotency_log_only_when_forced() {
    let scene = Scene::new(3, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "idempotency": { "id": "position" } })));
    scene.send(numbered(0..30, 7));
    let since = moment();
    scene.send(numbered(30..50, 7));
    let until = moment();
    scene.send(numbered(50..80, 7));
    eventually("all have run", || scene.receiver.accepted_count() == 80);

    let replay = |flags: &[&str]| {
        let args = ["replay", PIPELINE, "--since", &since, "--until", &until, "--json"];
        host.weir(&[&args, flags].concat()).json_lines()[0]["replayed"].clone()
    };
    assert_eq!(replay(&["--dry-run"]), 20);
    assert_eq!(scene.kafka.count(&scene.side_topic("replay")), 0);

    assert_eq!(replay(&[]), 20);
    eventually("the copies are known as done", || {
        let status = host.weir(&["status", "--json"]).json_lines();
        status[0]["hosts"][0]["pipelines"][0]["counters"]["duplicates"] == 20
    });
    assert_eq!(replay(&["--force", "--reason", "the receiver lost them"]), 20);
    eventually("they have run again", || scene.receiver.accepted_count() == 100);
    throughout(A_WHILE, "nothing else runs", || scene.receiver.accepted_count() == 100);
    let again = sorted(scene.receiver.accepted_bodies()[80..].iter().map(|body| number_of(body)));
    assert_eq!(again, Vec::from_iter(30..50));

    let mut journal = host.weir(&["journal", "--json"]).json_lines();
    journal.retain(|entry| entry["action"] == "replay");
    assert_eq!(journal.len(), 2, "{journal:#?}");
    assert_eq!(journal[1]["reason"], "the receiver lost them");
    assert_eq!(journal[1]["followed"], "Replayed 20.");
}

#[test]
fn a_message_keeps_its_id_when_its_entry_points_into_a_side_topic() {
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if request.body == "poison" { 503 } else { 200 })),
    );
    let host = Host::start(&scene.config(json!({ "retry": { "attempts": 1000 } })));
    scene.send(numbered(0..5, 1).chain([Record::keyed("key", "poison")]));
    let stuck_in = |topic: &str| {
        let mut stuck = Value::Null;
        eventually("the message is stuck", || {
            let status = host.weir(&["status", "--json"]).json_lines();
            stuck = status[0]["hosts"][0]["pipelines"][0]["stuck"][0].clone();
            stuck["topic"] == topic
        });
        stuck["id"].as_str().unwrap().to_owned()
    };
    let id = stuck_in(&scene.topic);

    let replay_topic = scene.side_topic("replay");
    for (round, topic) in [&scene.topic, &replay_topic].into_iter().enumerate() {
        host.weir(&["skip", PIPELINE, &id, "--reason", "poison", "--json"]).json_lines();
        let mut entries = Vec::new();
        eventually("the skip is journalled as a drop", || {
            entries = host.weir(&["journal", "--json"]).json_lines();
            entries.retain(|entry| entry["dropped"] != 0);
            entries.iter().map(|entry| entry["dropped"].as_u64().unwrap()).sum::<u64>() > round as u64
        });
        let entry = entries.last().unwrap()["id"].to_string();
        let ranges = host.weir(&["journal", "--entry", &entry, "--json"]).json_lines();
        assert!(ranges.iter().any(|range| range["topic"] == **topic), "{ranges:#?}");
        host.weir(&["replay", PIPELINE, "--entry", &entry, "--json"]).json_lines();
        assert_eq!(stuck_in(&replay_topic), id);
    }
    let copies = scene.kafka.read(&replay_topic);
    assert!(copies.len() >= 2);
    for copy in copies {
        assert_eq!((copy.header("weir-id"), copy.header("weir-topic")), (id.clone(), scene.topic.clone()));
    }
}

fn days_ago(days: i64) -> Option<i64> {
    Some(jiff::Timestamp::now().as_millisecond() - days * 24 * 3_600_000)
}

/// Books payments of ten days ago, lets ids expire as they would today, and replays the payments.
fn old_payments_are_booked_once(topic_settings: &[(&str, &str)]) {
    let (site, kafka) = (Site::reserve(), Kafka::shared());
    let database = Postgres::start(site.dir(), site.port()).unwrap();
    let sql = |statements: &str| database.sql(statements).unwrap();
    sql("CREATE TABLE accounts AS SELECT 0::bigint AS id, 0::bigint AS balance");
    let (topic, receipts, group) = (kafka.name("payments"), kafka.topic("receipts", 1), kafka.name("ledger"));
    kafka.create_topic(&topic, 1, topic_settings);
    let payment = |id: u32| json!({ "id": id.to_string(), "account": 0, "amount": 1 }).to_string();
    let record =
        |id: u32| Record { timestamp_ms: days_ago(10), ..Record::keyed(id.to_string(), payment(id)) };
    kafka.produce(&topic, (0..20).map(record));
    let keys = json!({
        "topics": [topic],
        "group": group,
        "handler": plugin("payments"),
        "settings": { "dialect": "postgres", "receipts": receipts },
        "allow": { "sql": database.url(), "publish": [receipts] },
    });
    let mut host = Host::start(&kafka.config().pipeline(PIPELINE, keys));
    kafka.group(&group, &topic).await_no_lag();
    host.stop();

    sql(&format!(
        "UPDATE weir_idempotency SET done_at = now() - interval '10 days';
         INSERT INTO weir_idempotency VALUES ('{group}', gen_random_uuid(), now() - interval '60 days')"
    ));
    host.run();
    host.await_ready();
    let ids = || sql("SELECT count(*) FROM weir_idempotency");
    eventually("the id of a message that is long gone expires", || ids() != "21");
    assert_eq!(ids(), "20");

    assert_eq!(host.order("replay", &["--since", "100d"])["replayed"], 20);
    eventually("the copies are known as done", || host.counter("duplicates") == 20);
    assert_eq!(sql("SELECT balance FROM accounts"), "20");
}

#[test]
fn ids_outlast_a_long_retention() {
    old_payments_are_booked_once(&[("retention.ms", "2592000000")]);
}

#[test]
fn ids_outlast_records_that_are_older_than_the_retention() {
    old_payments_are_booked_once(&[("retention.ms", "604800000"), ("cleanup.policy", "compact")]);
}

#[test]
fn a_replay_that_reaches_past_the_ids_is_refused_unless_forced() {
    let scene = Scene::new(1, Receiver::accepting());
    let keeping = |keep: &str| scene.config(json!({ "idempotency": { "id": "position", "keep": keep } }));
    let mut host = Host::start(&keeping("1s"));
    scene.send(numbered(0..10, 3));
    scene.group.await_no_lag();
    let recently = moment();
    eventually("a replay of them is refused", || {
        host.weir(&["replay", PIPELINE, "--since", "1h", "--dry-run"]).code != Some(0)
    });

    // A longer `keep` brings no id back.
    host.reload(&keeping("1d"));
    eventually("the host has reloaded", || host.log().contains("reloaded"));
    assert_says(&host.refusal("replay", &["--since", "1h"]), "--force");
    assert_eq!(scene.kafka.count(&scene.side_topic("replay")), 0);
    scene.send(numbered(10..15, 3));
    scene.group.await_no_lag();
    assert_eq!(host.order("replay", &["--since", &recently])["replayed"], 5);
    eventually("those are known as done", || host.counter("duplicates") == 5);

    assert_eq!(host.order("replay", &["--since", "1h", "--force"])["replayed"], 15);
    scene.await_accepted(30);
}

#[test]
fn a_record_from_the_future_hides_no_messages_that_are_older_than_the_ids() {
    let (kafka, receiver) = (Kafka::shared(), Receiver::accepting());
    let (topic, group) = (kafka.name("orders"), kafka.name("workers"));
    let settings = [("retention.ms", "-1"), ("message.timestamp.after.max.ms", "9223372036854775807")];
    kafka.create_topic(&topic, 1, &settings);
    let record = |age: i64| Record { timestamp_ms: days_ago(age), ..Record::new(age.to_string()) };
    kafka.produce(&topic, [-365, 1, 9, 8, 2].map(record));
    let config = (kafka.config().pipeline(PIPELINE, webhook(&topic, &receiver)))
        .pipeline(PIPELINE, json!({ "group": group, "idempotency": { "id": "position", "keep": "7d" } }));
    let host = Host::start(&config);
    kafka.group(&group, &topic).await_no_lag();

    assert_says(&host.refusal("replay", &["--since", "10d"]), "--force");
    assert_eq!(kafka.count(&format!("{group}.replay")), 0);
    assert_eq!(host.order("replay", &["--since", "6d", "--dry-run"])["replayed"], 2);
    assert_eq!(host.order("replay", &["--since", "10d", "--force"])["replayed"], 4);
}

#[test]
fn an_entry_that_is_older_than_the_ids_is_refused_unless_forced() {
    let scene = Scene::new(1, Receiver::accepting());
    let keys = json!({ "idempotency": { "id": "position", "keep": "1s" }, "policy": plugin("drop-all") });
    let host = Host::start(&scene.config(keys).pipeline(PIPELINE, json!({ "priority": by_header() })));
    scene.send(numbered(0..5, 1));
    eventually("the drops are journalled", || host.dropped() == 5);
    let entry = host.drops()[0]["id"].to_string();
    eventually("their replay is refused", || {
        host.weir(&["replay", PIPELINE, "--entry", &entry, "--dry-run"]).stderr.contains("--force")
    });
    assert_eq!(host.order("replay", &["--entry", &entry, "--force", "--dry-run"])["replayed"], 5);
}

#[test]
fn ids_outlast_dead_letters_and_what_side_topics_hold() {
    for (side_topic, age, days_kept) in [("dlq", 20, 22), ("dlq", 50, 30), ("replay", 50, 57)] {
        let kafka = Kafka::shared();
        let (topic, group, address) = (kafka.name("orders"), kafka.name("workers"), free_address());
        kafka.create_topic(&topic, 1, &[("retention.ms", "604800000")]);
        let side_topic = format!("{group}.{side_topic}");
        kafka.create_topic(&side_topic, 1, &[("retention.ms", "-1")]);
        kafka.produce(&side_topic, [Record { timestamp_ms: days_ago(age), ..Record::new("old") }]);
        let receiver = Receiver::accepting();
        let config = (kafka.config().pipeline(PIPELINE, webhook(&topic, &receiver)))
            .pipeline(PIPELINE, json!({ "group": group, "idempotency": { "id": "position" } }))
            .with(json!({ "admin": { "listen": address, "read_token": "token-that-only-reads-things" } }));
        let _host = Host::start(&config);
        eventually(&format!("{side_topic} makes ids stay for {days_kept} days"), || {
            let url = format!("http://{address}/v1/pipelines/{PIPELINE}/ids");
            let (_, ids) = get_json(&url, "token-that-only-reads-things").unwrap();
            let since: jiff::Timestamp = ids["kept_since"].as_str().unwrap().parse().unwrap();
            since.duration_until(jiff::Timestamp::now()).as_hours() / 24 == days_kept
        });
    }
}

#[test]
fn dead_letters_that_are_older_than_the_ids_wait_unless_forced() {
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if request.body == "new" { 422 } else { 200 })),
    );
    let admin = json!({ "listen": free_address(), "token": "token-that-changes-things" });
    let config = scene.config(json!({ "idempotency": { "id": "position" } }));
    let host = Host::start(&config.with(json!({ "admin": admin })));
    scene.send([Record::new("new")]);
    let mut old = scene.await_dead_letters(1).remove(0);
    (old.payload, old.timestamp_ms) = (Some("old".into()), days_ago(31));
    old.headers.retain(|(name, _)| name != b"weir-offset");
    scene.kafka.produce(&scene.side_topic("dlq"), [old]);

    let refused = host.weir(&["dlq", "replay", PIPELINE]);
    assert_eq!((refused.code, refused.stdout.trim()), (Some(1), "Replayed 1 and skipped 0."), "{refused:?}");
    assert_says(&refused.stderr, "--force");
    scene.await_dead_letters(3);
    assert_eq!(scene.receiver.times_seen("old"), 0);

    let through_the_api = |force: bool| {
        let [address, token] = ["listen", "token"].map(|key| admin[key].as_str().unwrap());
        let url = format!("http://{address}/v1/pipelines/{PIPELINE}/dead-letters/replay?by=test");
        let until = jiff::Timestamp::now() - Duration::from_hours(24);
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        let body = json!({ "until": until.to_string(), "force": force });
        let send = async { client.post(url).bearer_auth(token).json(&body).send().await.unwrap().status() };
        tokio::runtime::Runtime::new().unwrap().block_on(send)
    };
    assert_eq!(through_the_api(false), 422);
    assert_eq!(through_the_api(true), 200);
    eventually("the old letter runs", || scene.receiver.accepted_bodies() == ["old"]);
}

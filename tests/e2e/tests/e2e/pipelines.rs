//! What one host does when all goes well, and how its pipelines keep out of each other's way.

use std::time::Duration;

use serde_json::{Value, json};
use weir_test_support::{Host, Kafka, Receiver, Record, Reply, Switch, eventually, plugin, throughout};

use crate::scene::{A_WHILE, Scene, assert_first_deliveries, numbered, sorted, webhook};

#[test]
fn pipelines_in_one_host_each_get_all_of_their_topics() {
    let kafka = Kafka::shared();
    let (orders, refunds) = (kafka.topic("orders", 2), kafka.topic("refunds", 1));
    let (billing, audit) = (Receiver::accepting(), Receiver::accepting());
    kafka.produce(&orders, numbered(0..200, 20));
    kafka.produce(&refunds, numbered(200..250, 20));

    let config = kafka
        .config()
        .with(json!({ "log": { "format": "json" } }))
        .pipeline(&kafka.name("billing"), webhook(&orders, &billing))
        .pipeline(&kafka.name("audit"), webhook(&orders, &audit))
        .pipeline(&kafka.name("audit"), json!({ "topics": [orders, refunds] }));
    let mut host = Host::start(&config);
    assert_eq!(host.admin_status("/healthz"), Some(200));
    for (group, topic) in [("billing", &orders), ("audit", &orders), ("audit", &refunds)] {
        kafka.group(&kafka.name(group), topic).await_no_lag();
    }
    host.stop();

    let texts = |count: u32| sorted((0..count).map(|number| number.to_string()));
    assert_eq!(sorted(billing.accepted_bodies()), texts(200));
    assert_eq!(sorted(audit.accepted_bodies()), texts(250));
    let log = host.log();
    assert!(!log.is_empty() && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
}

#[test]
fn idle_pipelines_keep_only_their_memberships_and_miss_nothing_that_comes_later() {
    let kafka = Kafka::shared();
    let (orders, refunds) = (kafka.topic("orders", 2), kafka.topic("refunds", 1));
    let receivers = [(); 6].map(|()| Receiver::accepting());
    let mut config = kafka.config();
    for (number, receiver) in receivers.iter().enumerate() {
        let topic = if number < 3 { &orders } else { &refunds };
        config = config.pipeline(&kafka.name(&format!("idle-{number}")), webhook(topic, receiver));
    }
    let mut host = Host::start(&config);
    let mut await_clients = |what, clients| {
        eventually(what, || {
            let threads = host.threads();
            let count = |name| threads.iter().filter(|thread| thread.0 == name).count();
            // The shared round has taken over from each source's own polling.
            (count("rdk:main"), count("kafka-standby"), count("kafka-metadata")) == (clients, 1, 0)
        });
    };
    let members = 2 * receivers.len();
    await_clients("all share one client for questions and one for waiting", members + 2);

    kafka.produce(&orders, numbered(0..3, 20));
    await_clients("only those with records read for themselves again", members + 2 + 3);
    // More at once than the shared client hands on.
    kafka.produce(&refunds, numbered(0..3, 20).chain([Record::keyed("key-3", "0".repeat(99_999) + "3")]));
    for topic in [&orders, &refunds] {
        let first = if *topic == orders { 3 } else { 4 };
        kafka.produce(topic, numbered(first..100, 20));
    }
    for receiver in &receivers {
        eventually("all has come", || receiver.accepted_count() >= 100);
        assert_first_deliveries(receiver, 0..100, 20);
        assert_eq!(receiver.accepted_count(), 100);
    }
    host.stop();
}

#[test]
fn a_slow_init_delays_only_its_own_pipeline_and_a_late_refusal_still_ends_the_host() {
    let scene = Scene::new(1, Receiver::accepting());
    let requests = scene.kafka.topic("requests", 1);
    for (sent, status) in [(1, 200), (2, 404)] {
        let (gate, slow) = (Switch::default(), scene.kafka.name("slow"));
        let held = gate.clone();
        let service = Receiver::start(move |_| Reply::status(status).once(&held));
        let keys = json!({
            "topics": [requests],
            "handler": plugin("fetch"),
            "settings": { "needs": service.url() },
            "allow": { "http": [service.url()] },
            "timeout": "5m",
        });
        let mut host = Host::install(&scene.config(json!({})).pipeline(&slow, keys));
        host.run();
        scene.send(numbered(sent - 1..sent, 1));
        eventually("the other pipeline works", || scene.receiver.accepted_count() >= sent as usize);
        assert_eq!(host.admin_status("/readyz"), Some(503));
        gate.turn_on();
        if status == 200 {
            host.await_ready();
            let request = json!({ "method": "POST", "url": service.url(), "headers": {} });
            scene.kafka.produce(&requests, [Record::keyed("key", request.to_string())]);
            eventually("the late pipeline works", || service.accepted_bodies().contains(&"sent".to_owned()));
            host.stop();
        } else {
            assert_eq!(host.await_exit(), Some(2));
        }
    }
}

#[test]
fn an_init_that_fails_after_it_has_waited_for_its_downstream_stops_no_other_pipeline() {
    let (scene, refuses, is_up) =
        (Scene::new(1, Receiver::accepting()), Switch::default(), Switch::default());
    let (refusing, up) = (refuses.clone(), is_up.clone());
    let service = Receiver::start(move |_| match (up.is_on(), refusing.is_on()) {
        (true, _) => Reply::ok(),
        (_, true) => Reply::status(404),
        _ => Reply::status(503),
    });
    let keys = json!({
        "topics": [scene.kafka.topic("requests", 1)],
        "handler": plugin("fetch"),
        "settings": { "needs": service.url() },
        "allow": { "http": [service.url()] },
    });
    let mut host = Host::install(&scene.config(json!({})).pipeline(&scene.kafka.name("late"), keys));
    host.run();
    scene.send(numbered(0..1, 1));
    eventually("the other pipeline works", || {
        scene.receiver.accepted_count() == 1 && service.refused_count() > 0
    });
    refuses.turn_on();
    let tries = service.refused_count();
    eventually("the refused `init` is tried again", || service.refused_count() > tries + 1);
    is_up.turn_on();
    host.await_ready();
    host.stop();
}

#[test]
fn what_a_handler_publishes_is_there_by_the_time_of_the_commit() {
    let kafka = Kafka::shared();
    let (orders, clean, name) = (kafka.topic("orders", 2), kafka.topic("clean", 3), kafka.name("validate"));
    let order = |number: u32| {
        let items = [json!({ "sku": "kettle", "quantity": 1 })];
        let id = format!("order-{number}");
        let order = json!({ "id": id, "customer": "c-1", "amount": 1250, "currency": "EUR", "items": items });
        Record::keyed(format!("key-{}", number % 10), order.to_string())
    };
    kafka.produce(&orders, (0..2000).map(order).chain([Record::keyed("key-1", "no order")]));

    let keys = json!({
        "topics": [orders],
        "handler": plugin("validate"),
        "settings": { "publish": clean },
        "allow": { "publish": [clean] },
    });
    let mut host = Host::start(&kafka.config().pipeline(&name, keys));
    kafka.group(&name, &orders).await_no_lag();
    host.kill();

    let id = |record: &Record| serde_json::from_str::<Value>(&record.text()).unwrap()["id"].to_string();
    assert_eq!(sorted(kafka.read(&clean).iter().map(id)), sorted((0..2000).map(|number| id(&order(number)))));
    let dead = kafka.read(&format!("{name}.dlq"));
    assert_eq!(dead.iter().map(Record::text).collect::<Vec<_>>(), ["no order"]);
}

#[test]
fn null_keys_run_side_by_side_while_one_key_runs_singly() {
    let gate = Switch::default();
    let release = gate.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&gate)));
    scene.send(numbered(0..4, 1).chain((4..8).map(|number| Record::new(number.to_string()))));
    let _host = Host::start(&scene.config(json!({})));

    let running = || sorted(scene.receiver.requests().into_iter().map(|request| request.body));
    eventually("five calls are running", || running().len() >= 5);
    throughout(A_WHILE, "the key's other messages wait", || running() == ["0", "4", "5", "6", "7"]);
    release.turn_on();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 8);
}

#[test]
fn sigterm_lets_running_calls_end_and_commits_them() {
    let scene = Scene::new(1, Receiver::start(|_| Reply::ok().after(Duration::from_secs(2))));
    scene.send(numbered(0..4, 4));
    let mut host = Host::start(&scene.config(json!({ "commit_interval": "1h" })));
    eventually("the calls are running", || scene.receiver.requests().len() == 4);
    host.stop();
    assert_eq!(scene.group.offsets(), [4]);
}

#[test]
fn a_new_group_that_starts_at_the_latest_offset_misses_nothing_from_then_on() {
    let scene = Scene::new(2, Receiver::accepting());
    scene.send(numbered(0..100, 10));
    let mut host = Host::start(&scene.config(json!({ "start": "latest" })));
    scene.group.await_no_lag();
    host.stop();

    scene.send(numbered(100..150, 10));
    host.run();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(100..150, 10);
}

#[test]
fn a_misbehaving_guest_fails_only_its_own_calls() {
    const FATAL: [&str; 7] = ["loop", "sleep", "recurse", "leak", "panic", "too-few", "publish-forbidden"];
    let scene = Scene::new(2, Receiver::accepting());
    let (topic, name) = (scene.kafka.topic("wild", 1), scene.kafka.name("misbehave"));
    let keys = json!({
        "topics": [topic],
        "handler": plugin("misbehave"),
        "timeout": "1s",
        "memory": "32MiB",
        "retry": { "attempts": 1, "backoff": "20ms", "max_backoff": "100ms", "patience": "1s" },
    });
    let mut host = Host::start(&scene.config(json!({})).pipeline(&name, keys));

    let payloads = FATAL.into_iter().chain(["flood-log"]).flat_map(|payload| [payload, "harmless"]);
    scene.kafka.produce(&topic, payloads.map(Record::new));
    scene.send(numbered(0..1000, 50));
    scene.group.await_no_lag();
    // On a slow machine the last of them fails after the last success, and needs another.
    let wild = scene.kafka.group(&name, &topic);
    eventually("all are finished", || {
        scene.kafka.produce(&topic, [Record::new("harmless")]);
        wild.committed() >= 2 * (FATAL.len() as u64 + 1)
    });
    host.stop();

    scene.assert_first_deliveries(0..1000, 50);
    assert_eq!(scene.dead_letter_count(), 0);
    // A flood ends by itself or by the timeout, as the machine's speed has it.
    let dead = scene.kafka.read(&format!("{name}.dlq"));
    assert_eq!(sorted(dead.iter().map(Record::text).filter(|text| text != "flood-log")), sorted(FATAL));
    assert!(dead.iter().all(|letter| !letter.header("weir-reason").is_empty()));
    assert!(host.log().len() < 2 << 20, "the flood reached the log");
}

#[test]
fn a_backlog_of_large_records_on_many_partitions_stays_in_the_broker() {
    const PARTITIONS: i32 = 32;
    const RECORD_BYTES: usize = 250_000;
    const BACKLOG_BYTES: usize = 400_000_000;
    // The window, the instances' copies of their messages, and what the allocators keep.
    const GROWTH_ALLOWED_BYTES: u64 = 120_000_000;
    let kafka = Kafka::shared();
    let (topic, name) = (kafka.topic("large", PARTITIONS), kafka.name("slow"));
    let keys = json!({
        "topics": [topic],
        "handler": plugin("wait"),
        "settings": { "ms": 20 },
        "concurrency": 8,
        "window": { "bytes": "16MiB" },
    });
    let mut host = Host::start(&kafka.config().pipeline(&name, keys));
    let idle = host.reset_peak_rss();
    host.stop();

    let partitions = (0..PARTITIONS).cycle().take(BACKLOG_BYTES / RECORD_BYTES);
    kafka.produce(
        &topic,
        partitions.map(|partition| Record::new(vec![b'x'; RECORD_BYTES]).in_partition(partition)),
    );
    host.run();
    kafka.group(&name, &topic).await_no_lag();
    let growth = host.peak_rss_above(idle);
    assert!(growth < GROWTH_ALLOWED_BYTES, "memory grew by {growth} bytes");
    assert_eq!(kafka.count(&format!("{name}.dlq")), 0);
}

#[test]
fn a_neighbour_finishes_while_guests_loop_and_sleep() {
    let scene = Scene::new(2, Receiver::accepting());
    let (topic, name) = (scene.kafka.topic("wild", 1), scene.kafka.name("misbehave"));
    let keys = json!({ "topics": [topic], "handler": plugin("misbehave"), "timeout": "5m" });
    let host = Host::start(&scene.config(json!({})).pipeline(&name, keys));
    let guests = 2 * std::thread::available_parallelism().unwrap().get().min(8);
    scene.kafka.produce(&topic, ["loop", "sleep"].into_iter().cycle().take(guests).map(Record::new));
    let running = || {
        let status = host.weir(&["status", "--json"]).json_lines().remove(0);
        let mut pipelines = status["hosts"][0]["pipelines"].as_array().unwrap().iter();
        pipelines.find(|pipeline| pipeline["name"] == name).unwrap()["running"].as_u64().unwrap()
    };
    eventually("the guests run", || running() == guests as u64);

    scene.send(numbered(0..1000, 50));
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..1000, 50);
    assert_eq!(running(), guests as u64);
}

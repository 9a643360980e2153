//! The idempotency log: what counts as the same message, and what happens when its store is away.

use std::time::Duration;

use serde_json::json;
use weir_services::postgres::Postgres;
use weir_test_support::{Host, Receiver, Record, Reply, Site, Switch, eventually, throughout};

use crate::{
    operator::Operator,
    scene::{A_WHILE, PIPELINE, Scene, numbered, sorted, webhook},
};

const BY_HEADER: &str = "header:message-id";

fn with_id(id: u32, body: impl Into<Vec<u8>>) -> Record {
    Record::new(body).with_header("message-id", format!("id-{id}"))
}

/// `record` makes a given copy of the message with a given id. The second copy comes right behind the
/// first, and the third after a crash.
fn duplicates_run_once(source: &str, record: fn(u32, &str) -> Record) {
    let scene = Scene::new(1, Receiver::start(|_| Reply::ok().after(Duration::from_millis(20))));
    // As a static member, the restarted host need not wait for its own session to end.
    let config = scene.config(json!({ "idempotency": { "id": source } }));
    let config = config.client_properties(json!({ "group.instance.id": "only" }));
    scene.send((0..50).flat_map(|id| [record(id, "early"), record(id, "early too")]));
    let mut host = Host::start(&config);
    scene.group.await_no_lag();
    assert!(!host.may_use_huge_pages(), "they would take 150 MB beside a large log");
    host.kill();

    scene.send((0..51).map(|id| record(id, "late")));
    host.run();
    scene.group.await_no_lag();
    let expected = (0..50).map(|id| record(id, "early")).chain([record(50, "late")]);
    // Duplicates with no key share no lane, so either may be the one that runs.
    let bodies = scene.receiver.accepted_bodies().into_iter().map(|body| body.replace(" too", ""));
    assert_eq!(sorted(bodies), sorted(expected.map(|record| record.text())));
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn duplicates_by_header_run_once() {
    duplicates_run_once(BY_HEADER, |id, copy| with_id(id, format!("{id} {copy}")));
}

#[test]
fn duplicates_by_json_field_run_once() {
    duplicates_run_once("json:/order/id", |id, copy| {
        Record::new(json!({ "copy": copy, "order": { "id": id } }).to_string())
    });
}

#[test]
fn duplicates_by_key_run_once() {
    duplicates_run_once("key", |id, copy| Record::keyed(id.to_string(), format!("{id} {copy}")));
}

#[test]
fn ids_by_position_survive_a_rewind_and_tell_equal_payloads_apart() {
    let scene = Scene::new(2, Receiver::accepting());
    scene.send(numbered(0..100, 10));
    let mut host = Host::start(&scene.config(json!({ "idempotency": { "id": "position" } })));
    scene.group.await_no_lag();
    host.stop();

    scene.group.commit(&[0, 0]);
    scene.send(numbered(0..10, 10));
    host.run();
    scene.group.await_no_lag();
    let expected = (0..100).chain(0..10).map(|number: u32| number.to_string());
    assert_eq!(sorted(scene.receiver.accepted_bodies()), sorted(expected));
}

#[test]
fn ids_wait_for_a_pipeline_that_stood_still_for_longer_than_keep_and_expire_after() {
    let fixed = Switch::default();
    let is_fixed = fixed.clone();
    let status = move |body: &str| if body == "wrong" && !is_fixed.is_on() { 422 } else { 200 };
    let scene = Scene::new(1, Receiver::start(move |request| Reply::status(status(&request.body))));
    let keeping = |keep: &str| scene.config(json!({ "idempotency": { "id": BY_HEADER, "keep": keep } }));
    scene.send((0..10).map(|id| with_id(id, id.to_string())));
    let mut host = Host::start(&keeping("1h"));
    scene.group.await_no_lag();
    host.order("pause", &[]);
    host.stop();

    // As after a crash between the effects and their commit.
    scene.group.commit(&[0]);
    host.configure(&keeping("1s"));
    host.run();
    host.await_ready();
    throughout(2 * A_WHILE, "the pipeline stands still", || scene.group.committed() == 0);
    host.order("resume", &[]);
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 10);

    // The replay's transaction leaves a marker at the end of a side topic, which must not count as work.
    scene.send([with_id(10, "wrong")]);
    scene.await_dead_letters(1);
    fixed.turn_on();
    host.weir(&["dlq", "replay", PIPELINE, "--force", "--json"]).json_lines();
    scene.await_accepted(11);
    eventually("its id expires", || {
        scene.send([with_id(10, "duplicate")]);
        scene.group.await_no_lag();
        scene.receiver.times_seen("duplicate") > 0
    });
}

#[test]
fn a_message_without_its_id_is_rejected_with_that_reason() {
    let scene = Scene::new(1, Receiver::accepting());
    scene.send([Record::new("nameless"), with_id(1, "named")]);
    let _host = Host::start(&scene.config(json!({ "idempotency": { "id": BY_HEADER } })));
    scene.group.await_no_lag();

    assert_eq!(scene.receiver.accepted_bodies(), ["named"]);
    let [dead] = &scene.await_dead_letters(1)[..] else { panic!("one dead letter is due") };
    assert_eq!(dead.text(), "nameless");
    assert_eq!(dead.header("weir-lacks-id"), "true");
    assert!(dead.header("weir-reason").contains("message-id"), "{}", dead.header("weir-reason"));
}

#[test]
fn only_done_is_remembered() {
    let scene = Scene::new(1, Receiver::start(|r| Reply::status(if r.body == "wrong" { 422 } else { 200 })));
    scene.send(
        ["wrong", "corrected", "again"].map(|body| Record { key: Some("k".into()), ..with_id(1, body) }),
    );
    let _host = Host::start(&scene.config(json!({ "idempotency": { "id": BY_HEADER } })));
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_bodies(), ["corrected"]);
}

#[test]
fn two_hosts_with_one_postgres_store_run_each_id_once() {
    const IDS: u32 = 200;
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    // The delay has each duplicate arrive while the other runs.
    let scene = Scene::new(2, Receiver::start(|_| Reply::ok().after(Duration::from_millis(200))));
    let config = scene.config(json!({ "idempotency": { "id": BY_HEADER } }));
    let config = config.with(json!({ "store": { "url": store.url() } }));
    let _hosts = ["/a", "/b"].map(|path| Host::start(&scene.posting_to(path, &config)));

    let mut probes = IDS..;
    eventually("each host has a partition", || {
        scene.send((0..2).map(|partition| with_id(probes.next().unwrap(), "probe").in_partition(partition)));
        scene.receiver.requests_to("/a") > 0 && scene.receiver.requests_to("/b") > 0
    });
    let duplicates = |id: u32| [0, 1].map(|partition| with_id(id, id.to_string()).in_partition(partition));
    scene.send((0..IDS).flat_map(duplicates));
    scene.group.await_no_lag();

    let bodies = scene.receiver.requests().into_iter().map(|request| request.body);
    assert_eq!(sorted(bodies.filter(|body| body != "probe")), sorted((0..IDS).map(|id| id.to_string())));
}

#[test]
fn with_the_store_down_its_pipeline_waits_and_another_runs_on() {
    let site = Site::reserve();
    let mut store = Postgres::start(site.dir(), site.port()).unwrap();
    let gate = Switch::default();
    let release = gate.clone();
    let script = move |body: &str| if body == "running" { Reply::ok().once(&gate) } else { Reply::ok() };
    let scene = Scene::new(1, Receiver::start(move |request| script(&request.body)));
    let (plain, plain_receiver) = (scene.kafka.name("plain"), Receiver::accepting());
    let config = scene
        .config(json!({ "idempotency": { "id": BY_HEADER }, "retry": { "attempts": 1, "patience": "0s" } }))
        .with(json!({ "store": { "url": store.url() } }))
        .pipeline(&plain, webhook(&scene.topic, &plain_receiver));
    let host = Host::start(&config);
    scene.send([with_id(1, "before"), with_id(2, "running")]);
    eventually("a call is running", || {
        scene.receiver.times_seen("running") == 1 && scene.group.committed() == 1
    });

    store.stop().unwrap();
    release.turn_on();
    scene.send([with_id(1, "duplicate"), with_id(3, "during")]);
    scene.kafka.group(&plain, &scene.topic).await_no_lag();
    assert_eq!(plain_receiver.accepted_count(), 4);
    host.await_warning(&["store"]);
    throughout(A_WHILE, "the pipeline waits", || {
        scene.receiver.requests().len() == 2 && scene.group.committed() == 1
    });

    store.restart().unwrap();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_bodies(), ["before", "running", "during"]);
    assert_eq!(scene.dead_letter_count(), 0);
}

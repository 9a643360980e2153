//! Several members in one consumer group: joining, leaving, stalling, and members that are not Weir.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, output_of, throughout};

use crate::scene::{A_WHILE, SESSION_TIMEOUT, Scene, number_of, numbered, quick_rebalances, sorted};

const KEYS: u32 = 40;

/// Keeps traffic flowing until a host has posted to `path` some more.
fn feed_until_served_by(scene: &Scene, path: &str, sent: &mut u32) {
    let before = scene.receiver.requests_to(path);
    eventually(&format!("{path} gets requests"), || {
        scene.send(numbered(*sent..*sent + KEYS, KEYS));
        *sent += KEYS;
        scene.receiver.requests_to(path) >= before + 50
    });
}

fn partitions_change_hands_without_loss_or_repeat(properties: Value) {
    let jitter = || Duration::from_millis(fastrand::u64(..40));
    let scene = Scene::new(4, Receiver::start(move |_| Reply::ok().after(jitter())));
    let config = scene.config_with_client(properties);
    let mut sent = 0;

    let mut first = Host::start(&scene.posting_to("/first", &config));
    feed_until_served_by(&scene, "/first", &mut sent);
    let mut second = Host::install(&scene.posting_to("/second", &config));
    second.run();
    feed_until_served_by(&scene, "/second", &mut sent);
    feed_until_served_by(&scene, "/first", &mut sent);
    first.stop();
    feed_until_served_by(&scene, "/second", &mut sent);
    scene.group.await_no_lag();
    second.stop();

    scene.assert_first_deliveries(0..sent, KEYS);
    assert_eq!(scene.receiver.accepted_count(), sent as usize, "an orderly handover repeats nothing");
}

#[test]
fn partitions_change_hands_under_the_classic_protocol() {
    partitions_change_hands_without_loss_or_repeat(quick_rebalances());
}

#[test]
fn partitions_change_hands_under_the_consumer_protocol() {
    partitions_change_hands_without_loss_or_repeat(json!({ "group.protocol": "consumer" }));
}

#[test]
fn a_static_member_keeps_its_partitions_across_a_restart() {
    let scene = Scene::new(4, Receiver::accepting());
    let member = |name: &str| {
        let properties =
            json!({ "group.instance.id": name, "session.timeout.ms": 45_000, "heartbeat.interval.ms": 300 });
        Host::start(&scene.posting_to(&format!("/{name}"), &scene.config_with_client(properties)))
    };
    let (_steady, mut restarted) = (member("steady"), member("restarted"));
    let mut sent = 0;
    feed_until_served_by(&scene, "/restarted", &mut sent);
    feed_until_served_by(&scene, "/steady", &mut sent);
    scene.group.await_no_lag();

    restarted.stop();
    let before = scene.receiver.accepted_count();
    scene.send((0..4).map(|partition| Record::new(format!("late {partition}")).in_partition(partition)));
    eventually("the other host serves its half", || scene.receiver.accepted_count() >= before + 2);
    throughout(A_WHILE, "the absent host's half waits", || scene.receiver.accepted_count() == before + 2);

    restarted.run();
    scene.group.await_no_lag();
    let paths: Vec<_> = scene.receiver.accepted().into_iter().skip(before).map(|late| late.path).collect();
    assert_eq!(paths, ["/steady", "/steady", "/restarted", "/restarted"]);
}

#[test]
fn a_static_member_that_dies_between_the_rounds_of_a_rebalance_leaves_no_partition_without_an_owner() {
    let gate = Switch::default();
    let held = gate.clone();
    let scene = Scene::new(4, Receiver::start(move |_| Reply::ok().once(&held)));
    let properties = json!({ "group.instance.id": "static", "session.timeout.ms": 45_000 });
    let mut first = Host::start(&scene.config_with_client(properties));
    scene.send((0..4).map(|partition| Record::new(partition.to_string()).in_partition(partition)));
    eventually("each partition has a call", || scene.receiver.requests().len() == 4);

    // The calls keep the first host from giving its partitions up.
    let _second = Host::start(&scene.config_with_client(quick_rebalances()));
    eventually("the first round is over", || first.log().contains("revok"));
    first.kill();
    gate.turn_on();
    first.run();
    scene.group.await_no_lag();
}

/// Has Kafka's Java client consume and commit this many messages in the scene's group.
fn consume_with_java(scene: &Scene, count: u64) -> BTreeSet<u32> {
    let mut java = weir_services::kafka::tool_command("org.apache.kafka.tools.VerifiableConsumer").unwrap();
    java.args(["--bootstrap-server", scene.kafka.servers(), "--topic", &scene.topic]);
    java.args(["--group-id", &scene.group_name, "--max-messages", &count.to_string(), "--verbose"]);
    let events = output_of(java).json_lines();
    let records = events.iter().filter(|event| event["name"] == "record_data");
    records.map(|record| number_of(record["value"].as_str().unwrap())).collect()
}

#[test]
fn a_group_is_taken_over_from_a_java_consumer_and_handed_back_with_nothing_lost() {
    const STUCK: u32 = 700;
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if number_of(&request.body) == STUCK { 500 } else { 200 })),
    );
    scene.send(numbered(0..1000, 1000));
    assert_eq!(consume_with_java(&scene, 400), (0..400).collect());

    let mut host = Host::start(&scene.config(json!({ "retry": { "exhausted": "hold" } })));
    eventually("Weir does all that it can", || scene.receiver.accepted_count() >= 599);
    host.stop();
    scene.assert_first_deliveries((400..1000).filter(|&number| number != STUCK), 1000);

    // Java ignores the finished ranges in the commit, so it repeats them.
    assert_eq!(consume_with_java(&scene, 300), (STUCK..1000).collect());
    scene.group.await_no_lag();
}

#[test]
fn a_handler_slower_than_the_poll_interval_causes_no_rebalance() {
    let gate = Switch::default();
    let release = gate.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&gate)));
    // The window is full all the while, which is when a consumer is tempted to stop polling.
    let config = scene
        .config(json!({ "timeout": "2m", "concurrency": 4, "window": { "messages": 100 } }))
        .client_properties(json!({ "max.poll.interval.ms": SESSION_TIMEOUT.as_millis() as u64 }));
    scene.send(numbered(0..500, KEYS));
    let _host = Host::start(&config);
    eventually("a call is running", || scene.receiver.times_seen("0") == 1);
    let members = scene.group.members();
    assert_eq!(members.len(), 1);

    throughout(SESSION_TIMEOUT + 2 * A_WHILE, "the member stays", || scene.group.members() == members);
    release.turn_on();
    scene.group.await_no_lag();
    assert_eq!(scene.group.members(), members);
    assert_eq!(sorted(scene.receiver.requests().iter().map(|r| number_of(&r.body))), Vec::from_iter(0..500));
}

#[test]
fn a_host_frozen_past_its_session_commits_nothing_stale_and_rejoins() {
    let gate = Switch::default();
    let release = gate.clone();
    let scene = Scene::new(
        2,
        Receiver::start(move |request| match (request.path.as_str(), request.body.as_str()) {
            ("/frozen", "50") => Reply::ok().once(&gate),
            _ => Reply::ok(),
        }),
    );
    let config = scene.config(json!({ "timeout": "2m" }));
    let mut frozen = Host::start(&scene.posting_to("/frozen", &config));
    scene.send(numbered(0..200, KEYS));
    eventually("a call is running", || scene.receiver.times_seen("50") == 1);
    frozen.freeze();

    let mut other = Host::install(&scene.posting_to("/other", &config));
    other.run();
    scene.send(numbered(200..400, KEYS));
    scene.group.await_no_lag();
    let offsets = scene.group.offsets();

    release.turn_on();
    frozen.thaw();
    eventually("the thawed host is a member again", || {
        assert_eq!(scene.group.offsets(), offsets, "a stale commit");
        scene.group.members().len() == 2
    });
    throughout(A_WHILE, "the commits stay", || scene.group.offsets() == offsets);
    let mut sent = 400;
    feed_until_served_by(&scene, "/frozen", &mut sent);
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..sent, KEYS);
}

#[test]
fn the_next_owner_runs_the_call_that_was_cut_off_and_none_that_finished_behind_it() {
    let never = Switch::default();
    let scene = Scene::new(
        1,
        Receiver::start(move |request| match (request.path.as_str(), request.body.as_str()) {
            ("/former", "102") => Reply::ok().once(&never),
            _ => Reply::ok(),
        }),
    );
    scene.send(numbered(0..110, 110));
    let config = scene.config(json!({ "timeout": "5m" })).with(json!({ "drain_timeout": "6s" }));
    let mut former = Host::start(&scene.posting_to("/former", &config));
    eventually("all but one finish", || scene.receiver.accepted_count() == 109);
    former.stop();
    assert_eq!(scene.group.offsets(), [102]);

    let _next = Host::start(&scene.posting_to("/next", &config));
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.requests_to("/next"), 1);
    scene.assert_first_deliveries(0..110, 110);
}

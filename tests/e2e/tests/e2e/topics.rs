//! Topics that grow, are created again or fill up, and groups whose commits are gone.

use std::ops::Range;

use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{Host, Receiver, Record, Reply, Site, Switch, eventually, throughout};

use crate::{
    operator::{Operator, assert_says},
    scene::{A_WHILE, PIPELINE, Scene, numbered},
};

fn create_again(scene: &mut Scene, partitions: i32) {
    scene.kafka.delete_topic(&scene.topic);
    eventually("the topic is gone", || scene.kafka.partitions(&scene.topic) == 0);
    scene.kafka.create_topic(&scene.topic, partitions, &[]);
    scene.group = scene.kafka.group(&scene.group_name, &scene.topic);
}

fn restart(host: &mut Host) {
    host.run();
    host.await_ready();
}

fn to_partition(partition: i32, numbers: Range<u32>) -> impl Iterator<Item = Record> {
    numbered(numbers, u32::MAX).map(move |record| record.in_partition(partition))
}

#[test]
fn start_does_not_apply_to_partitions_and_topics_that_are_added_to_a_group_with_commits() {
    for start in ["latest", "committed"] {
        let mut scene = Scene::new(1, Receiver::accepting());
        scene.send(to_partition(0, 0..10));
        scene.group.commit(&[10]);
        scene.kafka.grow_topic(&scene.topic, 3);
        scene.group = scene.kafka.group(&scene.group_name, &scene.topic);
        let added = scene.kafka.topic("refunds", 1);
        scene.send(to_partition(0, 10..20).chain(to_partition(1, 20..30)));
        scene.kafka.produce(&added, to_partition(0, 30..40));

        let mut host =
            Host::install(&scene.config(json!({ "start": start, "topics": [scene.topic, added] })));
        let report = host.weir(&["check"]).text();
        assert_says(&report, &format!("{}/1 at 0 (no commit yet), 10 behind", scene.topic));
        assert_says(&report, &format!("{added}/0 at 0 (no commit yet), 10 behind"));
        restart(&mut host);
        scene.await_accepted(30);
        scene.assert_first_deliveries(10..40, u32::MAX);
        // Only a commit has metadata.
        eventually("the empty partition has a commit", || !scene.group.commits()[2].metadata.is_empty());
    }
}

#[test]
fn hosts_that_start_a_new_group_together_agree_on_the_latest_offsets() {
    let scene = Scene::new(6, Receiver::accepting());
    scene.send(numbered(0..100, 50));
    let mut hosts = [(); 3].map(|()| Host::install(&scene.config(json!({ "start": "latest" }))));
    hosts.iter_mut().for_each(Host::run);
    hosts.iter_mut().for_each(Host::await_ready);
    scene.send(numbered(100..200, 50));
    scene.group.await_no_lag();
    scene.assert_first_deliveries(100..200, 50);
}

#[test]
fn a_topic_that_is_created_again_with_fewer_partitions_leaves_no_problem() {
    let mut scene = Scene::new(4, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    scene.send(numbered(0..20, 20));
    scene.group.await_no_lag();

    create_again(&mut scene, 2);
    scene.send(to_partition(0, 20..30).chain(to_partition(1, 30..40)));
    scene.await_accepted(40);
    let is_sound = || host.status()["problems"] == json!([]);
    eventually("the status has no problem", is_sound);
    throughout(A_WHILE, "the status has no problem", is_sound);

    scene.kafka.grow_topic(&scene.topic, 4);
    scene.send(to_partition(3, 40..50));
    eventually("a partition that is back is read", || scene.receiver.times_seen("49") > 0);
}

#[test]
fn records_of_a_topic_that_is_created_again_do_not_pass_for_those_at_their_offsets_and_times() {
    let mut scene = Scene::new(1, Receiver::accepting());
    let now = jiff::Timestamp::now();
    let send = |scene: &Scene, numbers| {
        let timestamp_ms = Some(now.as_millisecond());
        scene.send(to_partition(0, numbers).map(|record| Record { timestamp_ms, ..record }));
    };
    let mut host =
        Host::start(&scene.config(json!({ "idempotency": { "id": "position" }, "start": "latest" })));
    send(&scene, 0..10);
    scene.group.await_no_lag();
    let first_commit = scene.group.commits();

    // While the host is stopped, and with a commit of the old topic that has landed late.
    host.stop();
    create_again(&mut scene, 1);
    send(&scene, 10..20);
    scene.group.commit_whole(first_commit);
    restart(&mut host);
    scene.await_accepted(20);

    // While it is stopped, with no commit.
    host.stop();
    create_again(&mut scene, 1);
    send(&scene, 20..30);
    restart(&mut host);
    scene.await_accepted(30);

    // While it runs.
    scene.group.await_no_lag();
    create_again(&mut scene, 1);
    send(&scene, 30..40);
    scene.await_accepted(40);
    scene.group.await_no_lag();

    // The new ids last through an operator's reset, and a replay has the same.
    host.stop();
    scene.group.commit(&[0]);
    restart(&mut host);
    eventually("they are known", || host.counter("duplicates") == 10);
    let since = (now - jiff::SignedDuration::from_mins(1)).to_string();
    assert_eq!(host.order("replay", &["--since", &since])["replayed"], 10);
    let copies = scene.kafka.read(&scene.side_topic("replay"));
    let last_run = scene.receiver.accepted().into_iter().filter(|request| request.body == "39");
    assert_eq!(Vec::from_iter(last_run.map(|it| it.idempotency_key)), [copies[9].header("weir-id")]);
    scene.assert_first_deliveries(0..40, u32::MAX);
}

#[test]
fn a_group_whose_commits_are_gone_repeats_no_retry_and_skips_nothing() {
    let fixed = Switch::default();
    let seen = fixed.clone();
    let scene = Scene::new(
        2,
        Receiver::start(move |request| {
            Reply::status(if request.body == "7" && !seen.is_on() { 500 } else { 200 })
        }),
    );
    let keys = json!({
        "start": "latest",
        "allow": { "reorder": true },
        "retry": { "attempts": 1, "patience": "1s", "topics": ["2s"] },
    });
    let mut host = Host::start(&scene.config(keys));
    let retries = scene.side_topic("retry.2s");
    scene.send(numbered(0..20, 20));
    scene.kafka.await_records(&retries, 1);
    fixed.turn_on();
    scene.await_accepted(20);
    scene.side_commits(&retries).await_no_lag();
    host.stop();

    scene.kafka.delete_group(&scene.group_name);
    scene.kafka.delete_group(&scene.side_topic("side"));
    scene.send(numbered(20..40, 20));
    restart(&mut host);
    scene.group.await_no_lag();
    scene.side_commits(&retries).await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 40);
    scene.assert_first_deliveries(0..40, u32::MAX);
}

#[test]
fn a_group_whose_commits_are_gone_waits_for_a_store_that_is_down() {
    let site = Site::reserve();
    let mut store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({})).with(json!({ "store": { "url": store.url() } })));
    scene.send(numbered(0..20, 20));
    scene.group.await_no_lag();
    host.stop();

    scene.kafka.delete_group(&scene.group_name);
    scene.kafka.delete_group(&scene.side_topic("side"));
    scene.send(numbered(20..40, 20));
    store.stop().unwrap();
    host.run();
    host.await_warning(&["only the store can tell"]);
    store.restart().unwrap();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 40);
}

#[test]
fn a_backlog_that_nears_the_retention_by_size_raises_the_alert() {
    let (fixed, chat) = (Switch::default(), Receiver::accepting());
    let seen = fixed.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::status(if seen.is_on() { 200 } else { 503 })));
    scene.kafka.replace_settings(&scene.topic, &[("retention.bytes", "1000000")]);
    let webhook = json!({ "url": chat.url(), "interval": "1s", "on": "retention" });
    let host = Host::start(&scene.config(json!({})).with(json!({ "alerts": webhook })));
    scene.send((0..60).map(|number| Record::keyed(number.to_string(), vec![b'x'; 10_000])));

    let has_said = |words: &str| chat.accepted_bodies().concat().contains(words);
    eventually("the alert is sent", || has_said("about 60% of its `retention.bytes`"));
    assert_says(&host.weir(&["doctor", PIPELINE]).text(), "about 60% of its `retention.bytes`");
    fixed.turn_on();
    eventually("it is resolved", || has_said("no message is near the end of its retention"));
}

//! Rebalances that come at a bad moment.

use std::time::Duration;

use serde_json::{Value, json};
use weir_test_support::{Config, Host, Receiver, Record, Reply, Switch, eventually, throughout};

use crate::{
    operator::Operator,
    scene::{A_WHILE, Scene, number_of, numbered},
};

/// Under an eager assignor each rebalance takes every partition away, and gives some back.
fn eager(scene: &Scene, keys: Value) -> Config {
    scene.config(keys).client_properties(json!({ "partition.assignment.strategy": "range" }))
}

fn times_revoked(host: &Host) -> usize {
    host.log().lines().filter(|line| line.contains("revoked") && line.contains("orders/")).count()
}

fn has_partitions(host: &Host) -> bool {
    let log = host.log();
    let count = |change| -> usize {
        log.lines().filter(|line| line.contains(change)).map(|line| line.matches("orders/").count()).sum()
    };
    count("assigned") > count("revoked") + count("lost")
}

#[test]
fn a_partition_that_goes_and_comes_back_under_running_calls_commits_onwards_and_in_order() {
    const KEYS: u32 = 60;
    let outlasts_the_handover = |number: u32, earlier| number.is_multiple_of(7) && earlier == 0;
    let scene = Scene::new(
        2,
        Receiver::start(move |request| {
            match outlasts_the_handover(number_of(&request.body), request.earlier) {
                true => Reply::ok().after(Duration::from_millis(1200)),
                false => Reply::ok(),
            }
        }),
    );
    let config = eager(&scene, json!({})).with(json!({ "drain_timeout": "1s" }));
    let (steady, mut visitor) = (Host::start(&config), Host::install(&config));
    let (mut sent, mut commits) = (0, vec![0, 0]);
    for turn in 0..8 {
        eventually("the partitions are assigned", || has_partitions(&steady));
        let revoked = times_revoked(&steady) + times_revoked(&visitor);
        if turn % 2 == 0 {
            visitor.run()
        } else {
            visitor.stop()
        }
        let before: i64 = commits.iter().sum();
        eventually("they are revoked, and the commits go on", || {
            scene.send(numbered(sent..sent + 5, KEYS));
            sent += 5;
            let now = scene.group.offsets();
            assert!(
                now.iter().zip(&commits).all(|(now, then)| now >= then),
                "{commits:?} went back to {now:?}"
            );
            commits = now;
            commits.iter().sum::<i64>() > before && times_revoked(&steady) + times_revoked(&visitor) > revoked
        });
        eventually("the group settles", || scene.group.members().len() == 2 - turn % 2);
    }
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..sent, KEYS);
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn a_quiet_partition_changes_hands_with_its_commit_at_the_end_of_its_log() {
    let scene = Scene::new(2, Receiver::accepting());
    scene.send(numbered(0..5, 1).map(|record| record.in_partition(0)));
    let config = scene.config(json!({}));
    for _owner in 0..3 {
        let mut host = Host::start(&config);
        eventually("it has the partitions", || host.log().contains("orders/1"));
        scene.group.await_no_lag();
        host.stop();
        assert_eq!(scene.group.offsets(), [5, 0]);
    }
    let _last = Host::start(&config);
    scene.send([Record::new("5").in_partition(0), Record::new("6").in_partition(1)]);
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 7);
}

#[test]
fn a_commit_that_a_long_rebalance_holds_up_is_made_when_that_is_over() {
    let scene = Scene::new(2, Receiver::accepting());
    let config = scene.config(json!({})).client_properties(json!({ "session.timeout.ms": 25_000 }));
    // This leaves its plugin compiled, so that it joins at once.
    let mut newcomer = Host::start(&config);
    newcomer.stop();
    let (mut busy, mut frozen) = (Host::start(&config), Host::start(&config));
    eventually("each has a partition", || has_partitions(&busy) && has_partitions(&frozen));
    eventually("the group settles", || scene.group.members().len() == 2);

    // The rebalance that the newcomer starts waits for the frozen member until its session ends.
    frozen.freeze();
    newcomer.run();
    let mut sent = 0;
    eventually("a commit fails", || {
        scene.send(numbered(sent..sent + 10, 10));
        sent += 10;
        busy.log().contains("a commit failed")
    });
    scene.group.await_no_lag();
    busy.assert_running();
    scene.assert_first_deliveries(0..sent, 10);
}

#[test]
fn a_partition_that_is_revoked_while_paused_with_a_full_window_is_fetched_when_it_comes_back() {
    let scene = Scene::new(1, Receiver::accepting());
    let config = eager(&scene, json!({ "window": { "messages": 50 } }));
    let host = Host::start(&config);
    host.order("pause", &[]);
    scene.send(numbered(0..2000, 100));
    eventually("the window fills", || host.counter("fetched") > 10);

    let mut visitor = Host::install(&scene.posting_to("/visitor", &config));
    visitor.run();
    eventually("the partition is revoked", || times_revoked(&host) > 0);
    visitor.stop();
    host.order("resume", &[]);
    scene.send(numbered(2000..2100, 100));
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..2100, 100);
}

#[test]
fn a_last_failure_after_the_revoke_makes_no_dead_letter() {
    let gate = Switch::default();
    let release = gate.clone();
    let first_is_rejected =
        move |earlier| if earlier == 0 { Reply::status(400).once(&gate) } else { Reply::ok() };
    let scene = Scene::new(1, Receiver::start(move |request| first_is_rejected(request.earlier)));
    let config = eager(&scene, json!({ "timeout": "2m" })).with(json!({ "drain_timeout": "2m" }));
    let former = Host::start(&config);
    scene.send(numbered(0..1, 1));
    eventually("the call runs", || scene.receiver.times_seen("0") == 1);

    let mut next = Host::install(&config);
    next.run();
    eventually("the partition is revoked", || times_revoked(&former) > 0);
    release.turn_on();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_bodies(), ["0"]);
    throughout(A_WHILE, "there is no dead letter", || scene.dead_letter_count() == 0);
}

#[test]
fn after_a_revoke_the_call_that_was_cut_off_runs_again_and_none_that_finished_behind_it() {
    let never = Switch::default();
    let script = move |first_of_102| if first_of_102 { Reply::ok().once(&never) } else { Reply::ok() };
    let scene = Scene::new(1, Receiver::start(move |r| script(r.body == "102" && r.earlier == 0)));
    scene.send(numbered(0..110, 110));
    let config = eager(&scene, json!({ "timeout": "5m" })).with(json!({ "drain_timeout": "6s" }));
    let former = Host::start(&config);
    eventually("all but one are committed", || {
        scene.receiver.accepted_count() == 109 && scene.group.offsets() == [102]
    });
    eventually("the former owner knows", || former.counter("done") == 109);

    let mut next = Host::install(&config);
    next.run();
    scene.group.await_no_lag();
    assert!(times_revoked(&former) > 0);
    assert_eq!((scene.receiver.times_seen("102"), scene.receiver.requests().len()), (2, 111));
}

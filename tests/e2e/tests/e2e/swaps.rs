//! Swapping plugins on one host: under load, as a canary, for a time, and across restarts.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;
use weir_test_support::{Host, Receiver, Reply, eventually, plugin};

use crate::{
    operator::{Operator, assert_says, by_header, classed, plugins, release},
    scene::{PIPELINE, Scene, numbered},
};

#[test]
fn two_hundred_swaps_under_load_lose_repeat_and_reorder_nothing_with_no_rebalance_and_flat_memory() {
    const KEYS: u32 = 40;
    const BACKLOG: u32 = 500;
    let uneven = |_: &_| Reply::ok().after(Duration::from_millis(fastrand::u64(10..70)));
    let scene = Scene::new(2, Receiver::start(uneven));
    let mut host = Host::install(&scene.config(json!({ "concurrency": 16 })));
    host.compile_afresh();
    host.run();
    host.await_ready();
    scene.send(numbered(0..2 * BACKLOG, KEYS));
    scene.await_accepted(1);
    eventually("both groups have dealt their partitions", || host.status()["rebalances"].as_u64() >= Some(2));
    let (members, rebalances) = (scene.group.members(), host.status()["rebalances"].clone());

    let (mut sent, mut warm_peak) = (2 * BACKLOG, 0);
    for swap in 0..200 {
        if sent - (scene.receiver.accepted_count() as u32) < BACKLOG {
            scene.send(numbered(sent..sent + BACKLOG, KEYS));
            sent += BACKLOG;
        }
        // Each twentieth brings code that the host has never compiled.
        let file = if swap % 2 == 0 { release(&host, "webhook", swap / 20) } else { plugin("lite") };
        host.order("swap", &["--handler", &file, "--set", &scene.url_setting(&format!("/{swap}"))]);
        if swap == 50 {
            warm_peak = host.usage().peak_rss_bytes;
        }
    }
    scene.group.await_no_lag();

    scene.assert_first_deliveries(0..sent, KEYS);
    let requests = scene.receiver.requests();
    assert_eq!(requests.len(), sent as usize, "repeats");
    let served: BTreeSet<_> = requests.iter().map(|request| &request.path).collect();
    assert!(served.len() > 150, "only {} of the plugins got a message", served.len());
    assert_eq!((scene.group.members(), host.status()["rebalances"].clone()), (members, rebalances));
    let peak = host.usage().peak_rss_bytes;
    assert!(peak < warm_peak + warm_peak / 5, "the peak grew from {warm_peak} to {peak} bytes");
}

#[test]
fn a_swap_is_journalled_outlives_a_restart_and_yields_to_a_rollback_or_a_new_release() {
    let scene = Scene::new(1, Receiver::accepting());
    let config = scene.config(json!({}));
    let mut host = Host::start(&config);
    scene.swap_to(&host, "/first", &["--reason", "the old address is slow"]);
    let entry = host.journal().into_iter().find(|entry| entry["action"] == "swap").unwrap();
    assert_eq!(entry["reason"], "the old address is slow");
    assert_ne!(entry["by"], "");
    scene.swap_to(&host, "/second", &[]);
    assert_eq!(scene.path_in_use(), "/second");

    host.stop();
    host.run();
    host.await_ready();
    assert_eq!(scene.path_in_use(), "/second");
    host.order("rollback", &[]);
    assert_eq!(scene.path_in_use(), "/first");
    assert_eq!(plugins(&host.status(), "handler")[0]["swap"]["reason"], "the old address is slow");

    host.stop();
    host.configure(&config.pipeline(PIPELINE, json!({ "handler": release(&host, "webhook", 2) })));
    host.run();
    host.await_ready();
    assert_eq!(scene.path_in_use(), "/");
    assert!(plugins(&host.status(), "handler")[0]["swap"].is_null());
}

#[test]
fn a_swap_for_a_time_reverts_by_itself() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    assert_eq!(scene.path_in_use(), "/");
    scene.swap_to(&host, "/meanwhile", &["--for", "5s"]);
    assert_eq!(scene.path_in_use(), "/meanwhile");
    let entries = host.journal().len();
    eventually("the swap has ended", || plugins(&host.status(), "handler")[0]["swap"].is_null());
    assert_eq!(scene.path_in_use(), "/");
    eventually("the journal tells of it", || host.journal().len() > entries);
}

#[test]
fn a_canary_that_rejects_is_rolled_back_and_costs_no_message() {
    const KEYS: u32 = 200;
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if request.path == "/bad" { 422 } else { 200 })),
    );
    let host = Host::start(&scene.config(json!({ "retry": { "attempts": 1 } })));
    scene.swap_to(&host, "/bad", &["--canary", "20%"]);
    assert_eq!(plugins(&host.status(), "handler").len(), 2);
    scene.send(numbered(0..1000, KEYS));
    scene.group.await_no_lag();
    eventually("the canary is gone", || plugins(&host.status(), "handler").len() == 1);

    assert!(plugins(&host.status(), "handler")[0]["swap"].is_null());
    let tried = scene.receiver.requests_to("/bad");
    assert!(tried > 0);
    scene.send(numbered(1000..1400, KEYS));
    scene.group.await_no_lag();
    assert_eq!((scene.receiver.requests_to("/bad"), scene.dead_letter_count()), (tried, 0));
    scene.assert_first_deliveries(0..1400, KEYS);
    assert!(host.journal().iter().any(|entry| entry["action"] == "rollback"), "{:#?}", host.journal());
}

#[test]
fn a_canary_gets_a_stable_share_of_keys_and_is_promoted_after_enough_outcomes() {
    const KEYS: u32 = 200;
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    scene.swap_to(&host, "/new", &["--canary", "25%", "--canary-outcomes", "300"]);
    scene.send(numbered(0..3 * KEYS, KEYS));
    scene.group.await_no_lag();
    let keys_at = |path| BTreeSet::from_iter(scene.numbers_at(path).into_iter().map(|n| n % KEYS));
    assert!((30..70).contains(&keys_at("/new").len()), "{} keys", keys_at("/new").len());
    assert!(keys_at("/new").is_disjoint(&keys_at("/")));
    assert_eq!(plugins(&host.status(), "handler").len(), 2);

    scene.send(numbered(3 * KEYS..12 * KEYS, KEYS));
    eventually("the canary is promoted", || plugins(&host.status(), "handler").len() == 1);
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..12 * KEYS, KEYS);
    scene.send(numbered(12 * KEYS..13 * KEYS, KEYS));
    scene.group.await_no_lag();
    assert_eq!(keys_at("/new").len(), KEYS as usize);
}

#[test]
fn a_dry_run_counts_decisions_by_class_and_changes_nothing() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "priority": by_header() })));
    host.order("pause", &[]);
    scene.send(classed(0..30, 30, |n| if n < 10 { "critical" } else { "background" }));
    eventually("the host holds them", || host.counter("fetched") == 30);

    let change = host.order("swap", &["--policy", &plugin("drop-all"), "--dry-run"]);
    assert_eq!(change["decisions"], json!({ "critical": { "run": 10 }, "background": { "drop": 20 } }));
    assert!(plugins(&host.status(), "policy").is_empty());
    host.order("resume", &[]);
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..30, 30);
}

#[test]
fn a_policy_swap_warns_when_every_message_is_critical() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    let warnings = || host.order("swap", &["--policy", &plugin("shed")])["warnings"].to_string();
    assert_says(&warnings(), "critical");

    host.order("pause", &[]);
    host.order("set", &["--priority", "header:misspelt", "--priority-default", "critical"]);
    scene.send(classed(0..10, 10, |_| "background"));
    eventually("the host holds them", || host.counter("fetched") == 10);
    assert_says(&warnings(), "critical");

    host.order("set", &["--priority", "header:priority"]);
    assert!(!warnings().contains("critical"));
}

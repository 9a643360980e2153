//! `memory_budget`: heavy plugins run with fewer instances and say so, growth stops at it, and small
//! plugins never notice.

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, eventually, plugin};

use crate::{
    operator::{Operator, assert_says},
    scene::{Scene, numbered},
};

const MIB: u64 = 1 << 20;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[test]
fn a_heavy_plugin_runs_fewer_calls_fails_none_and_says_why() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({
        "handler": plugin("heavy"),
        "settings": { "mib": 4, "ms": 200 },
        "concurrency": 200,
        "sla": "10s",
        "adaptive": false,
        "memory_budget": "64MiB",
        "timeout": "5s",
    })));
    let idle = host.reset_peak_rss();
    scene.send(numbered(0..6000, 6000));

    host.await_warning(&["memory_budget affords fewer calls"]);
    eventually("the doctor names the budget", || {
        let report = host.order("doctor", &[]);
        assert_ne!(report["figures"]["downstream_is_limit"], true, "{report:#}");
        println!("{}", report["cause"]);
        report["cause"] == "memory_budget"
    });
    assert_says(&host.weir(&["status"]).stdout, "calls at once by its memory_budget of 64");
    let instances = host.status()["instances"].clone();
    assert!((5..16).contains(&number(&instances["held_to"])), "{instances}");

    host.order("swap", &["--set", "ms=100"]);
    let done = host.counter("done");
    eventually("the new plugin has run", || host.counter("done") > done + 100);
    let growth = host.peak_rss_above(idle);
    assert!(growth < 2 * 64 * MIB, "the host grew by {growth} bytes");

    host.order("swap", &["--handler", &plugin("wait")]);
    scene.group.await_no_lag();
    assert!(host.status()["instances"]["held_to"].is_null());
    assert_eq!(host.counter("failures"), 0);
}

/// Any attempt that a message spends makes it a dead letter. Returns by how much the host grew.
fn run_within_64_mib(scene: &Scene, payloads: impl Iterator<Item = &'static str>, letters: u64) -> u64 {
    let mut host = Host::start(&scene.config(json!({
        "handler": plugin("heavy"),
        "settings": { "mib": 0, "ms": 30, "reserve_mib": 13 },
        "concurrency": 100,
        "adaptive": false,
        "memory": "16MiB",
        "memory_budget": "64MiB",
        "retry": { "attempts": 1 },
    })));
    host.order("pause", &[]);
    let records: Vec<_> = payloads.map(Record::new).collect();
    scene.send(records.clone());
    eventually("all wait", || host.counter("fetched") == records.len() as u64);
    let idle = host.reset_peak_rss();
    host.order("resume", &[]);
    // The last failures count only beside a success.
    eventually("all leaks are dead letters", || {
        scene.send([Record::new("sound")]);
        scene.dead_letter_count() >= letters
    });
    scene.group.await_no_lag();
    host.peak_rss_above(idle)
}

#[test]
fn a_leak_in_a_fifth_of_the_calls_stops_at_the_budget_and_costs_the_others_nothing() {
    let scene = Scene::new(1, Receiver::accepting());
    let payloads = (0..200).map(|number| if number % 5 == 0 { "leak" } else { "sound" });
    let growth = run_within_64_mib(&scene, payloads, 40);
    assert!(growth < 100 * MIB, "the host grew by {growth} bytes");
    let letters = scene.await_dead_letters(40);
    assert!(letters.iter().all(|letter| letter.payload.as_deref() == Some(b"leak")));
    assert_eq!(scene.dead_letter_count(), 40);
}

#[test]
fn pages_that_were_reserved_earlier_stop_at_the_budget_too_and_every_call_finishes() {
    let scene = Scene::new(1, Receiver::accepting());
    let growth = run_within_64_mib(&scene, (0..50).map(|_| "write-later"), 0);
    assert!(growth < 100 * MIB, "the host grew by {growth} bytes");
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn a_small_plugin_runs_four_thousand_calls_under_the_default() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({
        "handler": plugin("wait"),
        "settings": { "ms": 600_000 },
        "timeout": "1h",
        "concurrency": 4000,
        "adaptive": false,
    })));
    let idle = host.reset_peak_rss();
    scene.send(numbered(0..4000, 4000));
    eventually("all have an instance", || host.status()["instances"]["count"] == 4000);

    let instances = host.status()["instances"].clone();
    assert!(instances["held_to"].is_null(), "{instances}");
    let (counted, growth) = (number(&instances["bytes"]), host.peak_rss_above(idle));
    assert!(
        (growth / 2..4000 * (128 << 10)).contains(&counted),
        "counted {counted} bytes, and grew by {growth}"
    );
}

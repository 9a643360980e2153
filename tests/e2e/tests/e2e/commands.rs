//! The commands beside the swap, the reload of the configuration, and replay.

use std::time::Duration;

use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin, throughout};

use crate::{
    operator::{Operator, assert_says, by_header, classed},
    scene::{A_WHILE, PIPELINE, Scene, numbered, sorted, webhook},
};

#[test]
fn a_pause_holds_across_a_restart_until_it_is_lifted() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({})));
    host.order("pause", &["--reason", "maintenance"]);
    scene.send(numbered(0..20, 5));
    host.stop();
    host.run();
    host.await_ready();
    eventually("the status shows the lag", || host.status()["lag"] == 20);
    throughout(A_WHILE, "nothing runs", || scene.receiver.requests().is_empty());

    host.order("resume", &[]);
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..20, 5);
    let journal = host.journal();
    let entry = |action: &str| journal.iter().position(|entry| entry["action"] == action).unwrap();
    assert!(entry("pause") < entry("resume"));
    assert_eq!(journal[entry("pause")]["reason"], "maintenance");
}

#[test]
fn set_changes_the_concurrency_and_the_rate_and_goes_back_to_the_file() {
    let gate = Switch::default();
    let release = gate.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&gate)));
    let host = Host::start(&scene.config(json!({ "concurrency": 8 })));
    let holds_at = |calls: usize| {
        eventually("the slots fill", || scene.receiver.requests().len() >= calls);
        throughout(A_WHILE, "no more calls begin", || scene.receiver.requests().len() == calls);
    };
    host.order("set", &["--concurrency", "3"]);
    scene.send(numbered(0..100, 100));
    holds_at(3);
    host.order("set", &["--reset", "concurrency"]);
    holds_at(8);

    host.order("set", &["--rate", "2"]);
    release.turn_on();
    throughout(A_WHILE, "the rate holds", || scene.receiver.requests().len() < 20);
    assert_says(&host.refusal("set", &["--concurrency", "0"]), "concurrency");
    host.order("set", &["--reset"]);
    scene.group.await_no_lag_within(Duration::from_secs(30));
}

#[test]
fn degraded_mode_sends_all_but_critical_messages_to_the_degraded_handler() {
    let scene = Scene::new(1, Receiver::accepting());
    let settings =
        json!({ "degraded_url": format!("{}/lite", scene.receiver.url()), "degraded_strip": ["photo"] });
    let host = Host::start(&scene.config(json!({ "settings": settings })));
    host.order("swap", &["--degraded-handler", &plugin("lite")]);
    let rule =
        ["--priority", "header:priority", "--priority-default", "normal", "--priority-map", "vip=critical"];
    host.order("set", &rule);
    host.order("mode", &["degraded"]);
    scene.send(classed(0..4, 1, |number| if number % 2 == 0 { "vip" } else { "plain" }));
    scene.group.await_no_lag();
    assert_eq!((scene.numbers_at("/"), scene.numbers_at("/lite")), (vec![0, 2], vec![1, 3]));
    scene.send([Record::new(r#"{"id":1,"photo":"..."}"#)]);
    eventually("a cut-down payload arrives", || scene.receiver.times_seen(r#"{"id":1}"#) == 1);

    host.order("mode", &["auto"]);
    assert_eq!(scene.path_in_use(), "/");
}

#[test]
fn auto_mode_degrades_past_the_sla_and_recovers() {
    let gate = Switch::default();
    let release = gate.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&gate)));
    let keys = json!({ "sla": "1s", "degraded_handler": plugin("lite"), "priority": by_header() });
    let host = Host::start(&scene.config(keys));
    let reaches = |level: &str, mode: &str| {
        eventually(level, || {
            let status = host.status();
            status["level"] == level && status["mode"] == mode
        });
    };
    scene.send(numbered(0..5, 1));
    reaches("red", "degraded");
    release.turn_on();
    reaches("green", "normal");
    assert!(host.counter("degraded") >= 4);
}

#[test]
fn skip_frees_a_stuck_key_and_the_journal_can_make_it_good() {
    let fixed = Switch::default();
    let is_fixed = fixed.clone();
    let script = move |body: &str| if body == "1" && !is_fixed.is_on() { 500 } else { 200 };
    let scene = Scene::new(1, Receiver::start(move |request| Reply::status(script(&request.body))));
    let host = Host::start(&scene.config(json!({ "retry": { "attempts": 1000 } })));
    scene.send(numbered(0..3, 1));
    eventually("the message is stuck", || host.status()["stuck"][0]["offset"] == 1);

    assert_says(&host.refusal("skip", &["--partition", "0", "--offset", "1"]), "reason");
    assert_says(
        &host.refusal("skip", &["--partition", "0", "--offset", "99", "--reason", "a slip"]),
        "stuck",
    );
    host.order("skip", &["--partition", "0", "--offset", "1", "--reason", "the shop chokes on it"]);
    scene.group.await_no_lag();
    assert_eq!(scene.numbers_at("/"), [0, 2]);
    assert!(host.journal().iter().any(|entry| entry["reason"] == "the shop chokes on it"));

    fixed.turn_on();
    assert_eq!(host.make_good(), 1);
    scene.await_accepted(3);
    assert_eq!(scene.numbers_at("/"), [0, 2, 1]);
}

#[test]
fn a_replay_passes_the_idempotency_log_only_when_forced() {
    let scene = Scene::new(2, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "idempotency": { "id": "position" } })));
    scene.send(numbered(0..50, 10));
    scene.group.await_no_lag();

    host.order("replay", &["--since", "1h", "--force", "--dry-run"]);
    assert_eq!(scene.kafka.count(&scene.side_topic("replay")), 0);
    assert_eq!(host.order("replay", &["--since", "1h"])["replayed"], 50);
    eventually("the log knows them all", || host.counter("duplicates") == 50);
    assert_eq!(scene.receiver.requests().len(), 50);

    assert_eq!(host.order("replay", &["--since", "1h", "--force", "--rate", "100"])["replayed"], 50);
    scene.await_accepted(100);
    let keys: Vec<_> = scene.receiver.accepted().into_iter().map(|request| request.idempotency_key).collect();
    assert_eq!(sorted(&keys[..50]), sorted(&keys[50..]));
    assert_eq!(host.journal().iter().filter(|entry| entry["action"] == "replay").count(), 2);
}

#[test]
fn sighup_adds_changes_and_removes_pipelines_and_a_bad_file_changes_nothing() {
    let (scene, other) = (Scene::new(1, Receiver::accepting()), Scene::new(1, Receiver::accepting()));
    let alone = scene.config(json!({}));
    let both = alone.clone().pipeline(&other.group_name, webhook(&other.topic, &other.receiver));
    let mut host = Host::start(&alone);
    assert_eq!(scene.path_in_use(), "/");
    let members = scene.group.members();

    host.reload(&both);
    assert_eq!(other.path_in_use(), "/");

    let url = format!("{}/changed", other.receiver.url());
    let changed = both.pipeline(&other.group_name, json!({ "settings": { "url": url } }));
    host.reload(&changed);
    eventually("the change holds", || other.path_in_use() == "/changed");

    host.reload(&alone.clone().pipeline(PIPELINE, json!({ "concurency": 1 })));
    host.await_warning(&["concurency"]);
    host.reload(&alone.clone().pipeline(PIPELINE, json!({ "settings": { "url": "nowhere" } })));
    host.await_warning(&["refused its settings", "weir check"]);
    assert_eq!((scene.path_in_use(), other.path_in_use()), ("/".into(), "/changed".into()));

    host.reload(&alone);
    eventually("the pipeline has left its group", || other.group.members().is_empty());
    assert_eq!((scene.path_in_use(), scene.group.members()), ("/".into(), members));
}

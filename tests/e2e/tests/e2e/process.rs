//! A host stays under control when its process runs short of something, or gets signals in quick succession.

use std::{thread, time::Duration};

use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{Host, Receiver, Reply, Site, Switch, eventually, plugin, throughout};

use crate::{
    operator::{Operator, assert_says},
    scene::{A_WHILE, Scene, numbered},
};

fn start_after(prelude: &str, mut host: Host) -> Host {
    host.run_after(prelude);
    host.await_ready();
    host
}

/// Answers nothing until the switch is on.
fn holding() -> (Scene, Switch) {
    let gate = Switch::default();
    let held = gate.clone();
    (Scene::new(1, Receiver::start(move |_| Reply::ok().once(&held))), gate)
}

#[test]
fn with_a_full_data_dir_a_pause_holds_and_is_stored_once_there_is_room() {
    let scene = Scene::new(1, Receiver::accepting());
    // A limit on the size of files stands in for a full disk.
    let mut host = start_after("trap '' XFSZ", Host::install(&scene.config(json!({}))));
    scene.path_in_use();
    host.limit_file_size(Some(0));
    assert!(host.order("pause", &["--by", "ada"])["only_here"].is_string());
    scene.send(numbered(0..10, 1));
    throughout(A_WHILE, "nothing runs", || scene.receiver.accepted_count() == 1);

    host.limit_file_size(None);
    eventually("the store has the pause", || host.journal().iter().any(|entry| entry["by"] == "ada"));
    host.kill();
    host.run();
    host.await_ready();
    assert_eq!(host.status()["paused"], true);
}

fn many_calls(prelude: &str) -> (Scene, Switch, Host) {
    weir_test_support::raise_open_files();
    let (scene, gate) = holding();
    let config = scene.config(json!({ "concurrency": 2000, "adaptive": false, "timeout": "120s" }));
    scene.send(numbered(0..1500, 1500));
    let host = start_after(prelude, Host::install(&config));
    (scene, gate, host)
}

#[test]
fn a_low_soft_limit_of_open_files_is_raised() {
    let (scene, _gate, host) = many_calls("ulimit -Sn 1024");
    eventually("all calls are under way", || scene.receiver.requests_to("/") >= 1500);
    assert_eq!((&host.order("pause", &[])["summary"], host.counter("failures")), (&json!("paused"), 0));
}

#[test]
fn under_a_low_hard_limit_of_open_files_fewer_calls_run_and_commands_get_through() {
    let (scene, gate, host) = many_calls("ulimit -n 1024");
    eventually("calls are under way", || scene.receiver.requests_to("/") >= 600);
    throughout(A_WHILE, "no call fails", || host.counter("failures") == 0);
    assert_says(&host.status()["problems"].to_string(), "open files");
    host.order("pause", &[]);
    host.order("resume", &[]);
    gate.turn_on();
    scene.group.await_no_lag();
}

#[test]
fn sigterm_in_the_middle_of_a_reload_still_drains() {
    let (scene, gate) = holding();
    let config = |calls: u32| {
        scene
            .config(json!({ "concurrency": calls, "timeout": "120s" }))
            .with(json!({ "drain_timeout": "120s" }))
    };
    let mut host = Host::start(&config(2));
    scene.send(numbered(0..1, 1));
    eventually("the call is under way", || scene.receiver.requests_to("/") == 1);
    host.reload(&config(3));
    eventually("the reload is draining the pipeline", || host.fleet().is_empty());
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(2));
        gate.turn_on();
    });
    host.stop();
    assert_eq!(scene.group.committed(), 1);
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up_and_its_dropped_lines_are_counted() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::install_with(&scene.config(json!({})), &[("RUST_LOG", "info,hyper_util=trace")]);
    let mut host = start_after("mkfifo unread; exec 2<>unread 1>&2", host);
    scene.send(numbered(0..5000, 50));
    scene.group.await_no_lag();
    eventually("dropped lines are counted", || {
        let page = host.admin_response("/metrics").unwrap();
        page.lines()
            .any(|line| line.strip_prefix("weir_log_lines_dropped_total ").is_some_and(|count| count != "0"))
    });
    host.stop();
}

#[test]
fn a_start_waits_for_a_database_that_init_needs_and_wrong_settings_still_end_it() {
    let (site, scene) = (Site::reserve(), Scene::new(1, Receiver::accepting()));
    let mut database = Postgres::start(site.dir(), site.port()).unwrap();
    let url = database.url();
    let config = |query: &str| {
        let settings = json!({ "init": [{ "query": [query, []] }] });
        scene.config(
            json!({ "handler": plugin("storage-probe"), "settings": settings, "allow": { "sql": url } }),
        )
    };
    let refused = Host::install(&config("SELECT FROM WHERE")).weir(&["run"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("refused its settings"), "{refused:#?}");

    database.stop().unwrap();
    let mut host = Host::install(&config("SELECT 1"));
    host.run();
    host.await_warning(&["trying again"]);
    database.restart().unwrap();
    host.await_ready();
}

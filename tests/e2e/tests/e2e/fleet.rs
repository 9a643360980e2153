//! Several hosts with one PostgreSQL store.

use std::{sync::Barrier, thread};

use serde_json::{Value, json};
use weir_services::postgres::Postgres;
use weir_test_support::{Config, Host, Receiver, Site, eventually, plugin};

use crate::{
    operator::{Operator, plugins, release},
    scene::{PIPELINE, Scene},
};

fn config(scene: &Scene, store: &Postgres) -> Config {
    scene.config(json!({})).with(json!({ "store": { "url": store.url() } }))
}

#[track_caller]
fn await_fleet(host: &Host, size: usize, what: &str, holds: impl Fn(&Value) -> bool) {
    eventually(what, || {
        let fleet = host.fleet();
        fleet.len() == size && fleet.iter().all(&holds)
    });
}

fn has_partitions(status: &Value) -> bool {
    status["partitions"] != 0
}

#[test]
fn three_hosts_follow_a_swap_or_a_command_and_so_does_a_later_one() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene = Scene::new(4, Receiver::accepting());
    let config = config(&scene, &store);
    let hosts = [(); 3].map(|()| Host::start(&config));
    await_fleet(&hosts[0], 3, "each host has a partition", has_partitions);

    // The others can get this file only from the store.
    let file = release(&hosts[0], "webhook", 2);
    let change = hosts[0].order("swap", &["--handler", &file, "--set", &scene.url_setting("/new")]);
    std::fs::remove_file(file).unwrap();
    let problems: Vec<_> = change["hosts"].as_array().unwrap().iter().map(|host| &host["problem"]).collect();
    assert_eq!(problems, [&Value::Null; 3]);
    assert_eq!(scene.path_in_use(), "/new");

    let later = Host::start(&config);
    await_fleet(&later, 4, "the later host has a partition", has_partitions);
    assert_eq!(scene.path_in_use(), "/new");

    hosts[1].order("pause", &[]);
    await_fleet(&hosts[2], 4, "all are paused", |status| status["paused"] == true);
    later.order("resume", &[]);
    hosts[2].order("rollback", &[]);
    assert_eq!(scene.path_in_use(), "/");
}

#[test]
fn two_swaps_at_once_end_in_one_state_on_all_hosts() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene = Scene::new(4, Receiver::accepting());
    let hosts = [(); 2].map(|()| Host::start(&config(&scene, &store)));
    await_fleet(&hosts[0], 2, "each host has a partition", has_partitions);

    for round in 0..3 {
        let (start, paths) = (Barrier::new(2), [format!("/a{round}"), format!("/b{round}")]);
        thread::scope(|scope| {
            for (host, path) in hosts.iter().zip(&paths) {
                let (start, url) = (&start, scene.url_setting(path));
                scope.spawn(move || {
                    start.wait();
                    host.weir(&["swap", PIPELINE, "--handler", &plugin("webhook"), "--set", &url])
                });
            }
        });
        eventually("the hosts agree", || {
            let fleet = hosts[0].fleet();
            fleet.len() == 2 && fleet[0]["plugins"] == fleet[1]["plugins"]
        });
        assert!(paths.contains(&scene.path_in_use()));
    }
}

#[test]
fn with_the_store_down_one_host_can_be_changed_and_says_that_only_it_was() {
    let site = Site::reserve();
    let mut store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&config(&scene, &store));
    assert!(scene.swap_to(&host, "/before", &[])["only_here"].is_null());

    store.stop().unwrap();
    assert_eq!(scene.path_in_use(), "/before");
    assert!(scene.swap_to(&host, "/during", &["--reason", "in the dark"])["only_here"].is_string());
    assert_eq!(scene.path_in_use(), "/during");
    assert_eq!(host.status()["only_here"], true);

    host.stop();
    host.run();
    assert_eq!(scene.path_in_use(), "/during");
    assert_eq!(plugins(&host.status(), "handler")[0]["swap"]["reason"], "in the dark");

    store.restart().unwrap();
    let other = Host::start(&config(&scene, &store));
    eventually("the journal has caught up", || {
        other.journal().iter().any(|entry| entry["reason"] == "in the dark")
    });
}

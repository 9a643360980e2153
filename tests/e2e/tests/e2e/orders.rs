//! What an operator ordered holds, whatever becomes of the store.

use std::fs;

use serde_json::{Value, json};
use weir_services::postgres::Postgres;
use weir_test_support::{Condition, Config, Host, Receiver, Relay, Site, eventually, plugin, throughout};

use crate::{
    operator::{Operator, assert_says, by_header, classed, plugins, release},
    scene::{A_WHILE, Scene, numbered},
};

/// A store, which some hosts reach through a relay.
struct Store {
    server: Postgres,
    relay: Relay,
    _site: Site,
}

impl Store {
    fn start() -> Self {
        let site = Site::reserve();
        let server = Postgres::start(site.dir(), site.port()).unwrap();
        Self { relay: Relay::to(site.port()), server, _site: site }
    }

    fn direct(&self, config: Config) -> Config {
        config.with(json!({ "store": { "url": self.server.url() } }))
    }

    fn relayed(&self, config: Config) -> Config {
        let [direct, relayed] = [self.server.port(), self.relay.port()].map(|port| format!(":{port}/"));
        config.with(json!({ "store": { "url": self.server.url().replace(&direct, &relayed) } }))
    }

    fn cut_off(&self, host: &Host) {
        self.relay.set(Condition::Cut);
        eventually("the host has lost the store", || store_problem(host).is_string());
    }
}

fn store_problem(host: &Host) -> Value {
    host.weir(&["status", "--json"]).json_lines().remove(0)["store_problem"].take()
}

/// The second is behind the relay, and shares no compiled code with the first.
fn two_hosts(scene: &Scene, store: &Store) -> (Host, Host) {
    let direct = Host::start(&store.direct(scene.config(json!({}))));
    let mut relayed = Host::install(&store.relayed(scene.config(json!({}))));
    relayed.compile_afresh();
    relayed.run();
    eventually("each host has partitions", || {
        let fleet = direct.fleet();
        fleet.len() == 2 && fleet.iter().all(|status| status["partitions"] == 2)
    });
    (direct, relayed)
}

#[test]
fn a_host_that_missed_a_swap_does_not_resume_on_the_old_handler() {
    let (store, scene) = (Store::start(), Scene::new(4, Receiver::accepting()));
    let (direct, relayed) = two_hosts(&scene, &store);
    direct.order("pause", &[]);
    scene.send(numbered(0..2000, 200));
    store.cut_off(&relayed);
    eventually("the host is silent", || direct.fleet().len() == 1);
    direct
        .order("swap", &["--handler", &release(&direct, "webhook", 2), "--set", &scene.url_setting("/new")]);
    direct.order("resume", &[]);

    store.relay.set(Condition::Sound);
    scene.group.await_no_lag();
    assert_eq!((scene.receiver.requests_to("/"), scene.numbers_at("/new").len()), (0, 2000));
}

#[test]
fn a_host_that_has_never_read_the_store_waits_for_it_or_for_an_operator() {
    let (store, scene) = (Store::start(), Scene::new(1, Receiver::accepting()));
    let mut first = Host::start(&store.direct(scene.config(json!({}))));
    scene.path_in_use();
    scene.group.await_no_lag();
    first.order("pause", &[]);
    first.stop();
    scene.send(numbered(0..10, 1));

    store.relay.set(Condition::Cut);
    let mut new = Host::install(&store.relayed(scene.config(json!({}))));
    new.run();
    eventually("the host answers", || new.weir(&["status"]).code == Some(0));
    throughout(A_WHILE, "it runs nothing, and is not ready", || {
        scene.receiver.accepted_count() == 1 && new.admin_status("/readyz") == Some(503)
    });
    assert_eq!((scene.group.members().len(), new.admin_status("/healthz")), (0, Some(200)));
    assert_says(&new.weir(&["status"]).stdout, "weir resume orders --without-store");
    assert!(new.weir(&["status"]).stdout.contains("orders: RED, no live consumer, NOT RUNNING"));
    // It would end the fleet's pause once the store is back.
    assert_says(&new.refusal("resume", &[]), "--without-store");

    new.order("resume", &["--without-store"]);
    new.await_ready();
    scene.await_accepted(11);
    assert_eq!(new.status()["runs_without_store"], true);
    assert_says(&new.weir(&["status"]).stdout, "runs by its file");

    store.relay.set(Condition::Sound);
    eventually("the fleet's pause holds", || new.status()["paused"] == true);
    assert_eq!(new.status()["runs_without_store"], false);
    assert_says(&new.refusal("resume", &["--without-store"]), "knows its orders");
}

#[test]
fn a_pause_on_one_host_outlasts_a_timed_swap_and_reaches_the_fleet_with_the_store() {
    let (store, scene) = (Store::start(), Scene::new(4, Receiver::accepting()));
    let (direct, relayed) = two_hosts(&scene, &store);
    scene.swap_to(&direct, "/timed", &["--for", "4s"]);
    store.cut_off(&relayed);
    assert!(relayed.order("pause", &["--by", "ada", "--reason", "in the dark"])["only_here"].is_string());
    direct.weir(&["set", "orders", "--concurrency", "7"]);
    eventually("the swap has ended", || direct.journal().iter().any(|entry| entry["action"] == "revert"));

    store.relay.set(Condition::Sound);
    eventually("both changes hold on both hosts", || {
        let follows = |it: &Value| it["paused"] == true && it["concurrency"] == 7 && it["only_here"] == false;
        let fleet = direct.fleet();
        fleet.len() == 2 && fleet.iter().all(follows)
    });
    scene.send(numbered(0..100, 100));
    throughout(A_WHILE, "nothing runs", || scene.receiver.accepted_count() == 0);
    let pauses = Vec::from_iter(direct.journal().into_iter().filter(|entry| entry["action"] == "pause"));
    assert_eq!(
        (pauses.len(), &pauses[0]["by"], &pauses[0]["reason"]),
        (1, &json!("ada"), &json!("in the dark"))
    );
    assert_says(pauses[0]["followed"].as_str().unwrap(), "for the whole fleet");
}

#[test]
fn a_host_that_cannot_load_the_new_handler_runs_nothing_until_the_rollback() {
    let (store, scene) = (Store::start(), Scene::new(1, Receiver::accepting()));
    let first = Host::start(&store.direct(scene.config(json!({}))));
    first.order("swap", &["--handler", &release(&first, "webhook", 2)]);
    store.server.sql("DELETE FROM weir_plugins").unwrap();

    let mut second = Host::install(&store.direct(scene.config(json!({}))));
    second.run();
    second.await_warning(&["cannot load the handler"]);
    assert_eq!((second.admin_status("/readyz"), scene.group.members().len() < 2), (Some(503), true));
    first.order("rollback", &[]);
    second.await_ready();
}

#[test]
fn a_drop_is_not_committed_until_the_shared_store_has_its_record() {
    let (store, scene) = (Store::start(), Scene::new(1, Receiver::accepting()));
    let keys = json!({ "policy": plugin("drop-all"), "priority": by_header() });
    let host = Host::start(&store.relayed(scene.config(keys)));
    eventually("the host has its partition", || host.status()["partitions"] == 1);
    store.cut_off(&host);
    scene.send(classed(0..100, 100, |number| if number % 2 == 0 { "background" } else { "critical" }));
    scene.await_accepted(50);
    eventually("the others are dropped", || host.counter("dropped") == 50);
    throughout(A_WHILE, "nothing is committed", || scene.group.committed() == 0);
    assert_says(&host.status()["problems"].to_string(), "commits wait");

    store.relay.set(Condition::Sound);
    scene.group.await_no_lag();
    assert_eq!(store.server.sql("SELECT sum(dropped) FROM weir_journal").unwrap().trim(), "50");
}

#[test]
fn hosts_that_share_a_group_and_no_store_say_so() {
    let scene = Scene::new(4, Receiver::accepting());
    let first = Host::start(&scene.config(json!({})));
    eventually("it has all partitions", || first.status()["partitions"] == 4);
    assert_eq!(first.order("resume", &[])["warnings"], json!([]));

    let mut second = Host::start(&scene.config(json!({})));
    eventually("the status has the problem", || first.status()["problems"].to_string().contains("store.url"));
    assert_says(
        &first.weir(&["pause", "orders"]).stdout,
        "warning: this host has only 2 of the 4 partitions",
    );
    second.stop();
    eventually("the problem is gone", || {
        let status = first.status();
        status["partitions"] == 4 && status["problems"] == json!([])
    });
}

#[test]
fn a_rollback_of_the_swap_that_was_shown_is_refused_once_another_has_come() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    let latest = || plugins(&host.status(), "handler")[0]["swap"]["id"].clone();
    let roll_back = |swap: Value| {
        let token = fs::read_to_string(host.dir().join("weir-data/admin.token")).unwrap();
        let body = json!({ "role": "handler", "swap": swap }).to_string();
        host.admin_post("/v1/pipelines/orders/rollback?by=ada", token.trim(), &body).unwrap()
    };
    scene.swap_to(&host, "/first", &[]);
    let shown = latest();
    scene.swap_to(&host, "/second", &["--by", "grace"]);

    let refusal = roll_back(shown);
    assert!(refusal.starts_with("HTTP/1.1 422") && refusal.contains("by grace"), "{refusal}");
    assert_eq!(scene.path_in_use(), "/second");
    assert!(roll_back(latest()).starts_with("HTTP/1.1 200"));
    assert_eq!(scene.path_in_use(), "/first");
}

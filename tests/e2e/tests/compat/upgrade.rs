//! A rolling upgrade from 0.1.0, under traffic.

use std::{
    collections::BTreeSet,
    env,
    path::PathBuf,
    sync::{
        atomic::{AtomicU32, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use weir_services::Postgres;
use weir_test_support::{Config, Host, Receiver, Request, Site, eventually, throughout, weir_binary};

use crate::{
    operator::Operator,
    scene::{A_WHILE, Scene, number_of, numbered, sorted},
};

/// Enough for each host to have some, although 0.1.0 shares out its side topics with them.
const PARTITIONS: i32 = 12;
const KEYS: u32 = 60;
/// Built for 0.1.0, so that both releases run it.
const HANDLER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/webhook-0.1.0.wasm");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Release {
    Old,
    New,
}
use Release::{New, Old};

impl Release {
    /// Of a text that ends in a version. The old host's has its commit after a `+`.
    fn of(version: &str) -> Self {
        assert!(!version.is_empty(), "a host cannot read the other's heartbeat");
        if version.contains('+') { Old } else { New }
    }
}

fn old_binary() -> PathBuf {
    let path = env::var_os("E2E_OLD_WEIR").map(PathBuf::from).filter(|path| path.is_file());
    path.expect("E2E_OLD_WEIR must name the `weir` of 0.1.0: `cargo xtask compat` builds it, and sets that")
}

fn start_old(config: &Config) -> Host {
    let mut host = Host::install(config);
    host.use_binary(old_binary());
    host.compile_afresh();
    host.run();
    host.await_ready();
    host
}

/// On the same address and `data_dir`.
fn upgrade(host: &mut Host) {
    host.stop();
    host.use_binary(weir_binary());
    host.run();
    host.await_ready();
}

#[track_caller]
fn await_listed(host: &Host, releases: [Release; 2]) {
    eventually(&format!("the status lists {releases:?}"), || {
        let status = host.weir(&["status", "--json"]).json_lines().remove(0);
        let live = status["hosts"].as_array().unwrap().iter().filter(|host| host["live"] == true);
        sorted(live.map(|host| Release::of(host["version"].as_str().unwrap()))) == releases
    });
}

#[track_caller]
fn await_both(host: &Host, member: &str, value: Value) {
    eventually(&format!("`{member}` is {value} on both hosts"), || {
        let fleet = host.fleet();
        fleet.len() == 2 && fleet.iter().all(|status| status[member] == value)
    });
}

/// The command must say that both hosts have followed.
#[track_caller]
fn order(host: &Host, verb: &str, args: &[&str]) {
    let change = host.order(verb, args);
    let problems = Vec::from_iter(change["hosts"].as_array().unwrap().iter().map(|host| &host["problem"]));
    assert_eq!(problems, [&Value::Null; 2], "{change:#}");
}

/// Numbered messages, which are sent from the start of the test to its end.
struct Traffic {
    scene: Scene,
    next: AtomicU32,
}

impl Traffic {
    /// Until the channel's sender is dropped.
    fn send(&self, stop: &mpsc::Receiver<()>) {
        while stop.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
            let first = self.next.fetch_add(KEYS, Ordering::SeqCst);
            self.scene.send(numbered(first..first + KEYS, KEYS));
        }
    }

    /// No message with this number or a higher one has been sent yet.
    fn mark(&self) -> u32 {
        self.next.load(Ordering::SeqCst)
    }

    fn requests_since(&self, mark: u32) -> Vec<Request> {
        self.scene.receiver.requests().into_iter().filter(|it| number_of(&it.body) >= mark).collect()
    }

    /// Checks that nothing runs that is sent from now on, and gives the mark.
    #[track_caller]
    fn assert_stopped(&self, host: &Host) -> u32 {
        await_both(host, "paused", json!(true));
        let mark = self.mark();
        eventually("each key has a new message", || self.mark() >= mark + 2 * KEYS);
        throughout(A_WHILE, "neither host runs a message", || self.requests_since(mark).is_empty());
        mark
    }

    /// Waits until these releases have run messages from the mark on. All must have gone to `path`.
    #[track_caller]
    fn assert_runs(&self, mark: u32, releases: &[Release], path: &str) {
        let sender = |request: &Request| Release::of(request.headers["user-agent"].to_str().unwrap());
        let sent = self.mark().max(mark + KEYS);
        eventually(&format!("{releases:?} post to {path}"), || {
            let requests = self.requests_since(mark);
            let numbers = BTreeSet::from_iter(requests.iter().map(|request| number_of(&request.body)));
            BTreeSet::from_iter(requests.iter().map(sender)).iter().eq(releases)
                && (mark..sent).all(|number| numbers.contains(&number))
        });
        for request in self.requests_since(mark) {
            assert_eq!(request.path, path, "message {} on {:?}", request.body, sender(&request));
        }
    }

    #[track_caller]
    fn swap(&self, host: &Host, path: &str) {
        order(host, "swap", &["--handler", HANDLER, "--set", &self.scene.url_setting(path)]);
    }
}

#[test]
fn a_host_of_0_1_0_and_a_new_one_follow_the_same_orders_through_a_rolling_upgrade() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let traffic = Traffic { scene: Scene::new(PARTITIONS, Receiver::accepting()), next: AtomicU32::new(0) };
    let config =
        traffic.scene.config(json!({ "handler": HANDLER })).with(json!({ "store": { "url": store.url() } }));
    let [mut first, mut second] = [(); 2].map(|()| start_old(&config));

    thread::scope(|scope| {
        let ((_stop_on_drop, stop), traffic) = (mpsc::channel(), &traffic);
        scope.spawn(move || traffic.send(&stop));
        await_listed(&first, [Old, Old]);
        traffic.assert_runs(0, &[Old], "/");

        upgrade(&mut first);
        let (new, old) = (&first, &second);
        await_listed(old, [Old, New]);
        await_listed(new, [Old, New]);
        traffic.assert_runs(traffic.mark(), &[Old, New], "/");
        both_follow_orders(traffic, old, new, "/first");
        // The old host cannot follow this, and must still read the orders and the heartbeats.
        new.order("set", &["--fair", "key"]);
        both_follow_orders(traffic, new, old, "/second");
        both_follow_a_later_release(traffic, &store, new, "/second");

        order(old, "set", &["--concurrency", "7"]);
        order(old, "pause", &[]);
        let mark = traffic.assert_stopped(old);
        upgrade(&mut second);
        await_listed(&first, [New, New]);
        traffic.assert_stopped(&second);
        assert_eq!(traffic.requests_since(mark).len(), 0, "the pause held through the upgrade");
        await_both(&second, "concurrency", json!(7));
        order(&second, "resume", &[]);
        traffic.assert_runs(mark, &[New], "/second");
    });
    traffic.scene.group.await_no_lag();
    traffic.scene.assert_first_deliveries(0..traffic.mark(), KEYS);
}

/// Ends with the pipeline swapped to `path`.
fn both_follow_orders(traffic: &Traffic, one: &Host, other: &Host, path: &str) {
    order(one, "pause", &[]);
    let mark = traffic.assert_stopped(other);
    traffic.swap(other, path);
    order(one, "resume", &[]);
    traffic.assert_runs(mark, &[Old, New], path);

    for (host, concurrency) in [(one, 3), (other, 5)] {
        order(host, "set", &["--concurrency", &concurrency.to_string()]);
        await_both(one, "concurrency", json!(concurrency));
    }

    traffic.swap(other, "/mistake");
    traffic.assert_runs(traffic.mark(), &[Old, New], "/mistake");
    order(one, "rollback", &[]);
    traffic.assert_runs(traffic.mark(), &[Old, New], path);
}

/// A later release pauses the pipeline, and stores a member that neither host knows.
fn both_follow_a_later_release(traffic: &Traffic, store: &Postgres, new: &Host, path: &str) {
    const STORED: &str = "convert_from(json, 'UTF8')::jsonb";
    let change = json!({ "paused": true, "later_overrides": { "from_the_future": 1 } });
    let changed = format!("convert_to(({STORED} || '{change}'::jsonb)::text, 'UTF8')");
    store.sql(&format!("UPDATE weir_levers SET version = version + 1, json = {changed}")).unwrap();
    let mark = traffic.assert_stopped(new);

    order(new, "resume", &[]);
    traffic.assert_runs(mark, &[Old, New], path);
    let kept =
        store.sql(&format!("SELECT {STORED} #>> '{{later_overrides,from_the_future}}' FROM weir_levers"));
    assert_eq!(kept.unwrap(), "1", "the new host keeps what it does not know");
}

//! Hosts of several releases share the stored state.

use serde_json::{Value, json};
use weir_engine::control::{Command, Document, Orders, Overrides};

use crate::{
    commands::{order, swap_to},
    host::config,
};

fn after(stored: &Value, command: Command) -> Value {
    let mut orders = Orders::default();
    orders.learn(Document { version: 1, json: stored.to_string() });
    orders.submit(order(command), &config()).unwrap();
    serde_json::from_str(&orders.next_write(&config()).unwrap().document.json).unwrap()
}

#[test]
fn a_newer_releases_members_are_kept_at_every_depth() {
    let mut stored = after(&json!({}), Command::Swap(swap_to("next")));
    stored["shadow"] = json!({ "of": "x" });
    stored["swaps"][0]["plugin"]["commit"] = json!("abc");
    stored["backlog"]["parking"] = json!(true);
    stored["later_overrides"]["quota"] = json!("header:tenant");
    let mut written = after(&stored, Command::Pause);
    assert_eq!(written["paused"].take(), true);
    (written["paused"], written["changed_at"]) = (false.into(), stored["changed_at"].clone());
    assert_eq!(written, stored);
    let read = Document { version: 1, json: stored.to_string() }.read().unwrap();
    assert_eq!(read.unknown_overrides, ["quota"]);
}

#[test]
fn the_overrides_that_0_1_0_reads_never_get_a_key_that_it_would_refuse() {
    let values = Overrides { concurrency: Some(5), ..Overrides::default() };
    let stored = json!({ "later_overrides": { "quota": "key" } });
    let written = after(&stored, Command::Set { values, reset: Vec::new() });
    assert_eq!(
        written["overrides"],
        json!({ "concurrency": 5, "rate": null, "priority": null, "reorder": null })
    );
}

#[test]
fn a_hosts_frozen_orders_are_read_whole() {
    let frozen = include_str!("../../../../tests/frozen/0.2.0-dev.1/orders.json");
    let frozen = serde_json::from_str::<Value>(frozen).unwrap()["orders"].take();
    let orders: Orders = serde_json::from_value(frozen).unwrap();
    assert_eq!(orders.next_write(&config()).unwrap().outcomes.len(), 9);
    let desired = orders.desired(&config()).unwrap();
    assert_eq!((desired.paused, desired.overrides.concurrency), (true, Some(5)));
    assert_eq!(
        (&*desired.swaps[0].plugin.name, desired.skips.len(), desired.backlog.purges.len()),
        ("fixed.wasm", 1, 1)
    );
}

#[test]
fn after_a_write_by_0_1_0_a_late_resume_is_dropped_and_a_late_pause_holds() {
    for (command, stored) in [(Command::Resume, true), (Command::Pause, false)] {
        let mut orders = Orders::default();
        orders.learn(Document { version: 1, json: json!({ "paused": true }).to_string() });
        orders.submit(order(command), &config()).unwrap();
        assert_eq!(orders.desired(&config()).unwrap().paused, !stored);
        orders.learn(Document { version: 2, json: json!({ "paused": stored }).to_string() });
        assert!(orders.desired(&config()).unwrap().paused);
    }
}

#[test]
fn a_frozen_swap_outlives_a_rebuild_and_not_other_source() {
    let json = include_str!("../../../../tests/frozen/0.2.0-dev.1/releases.json").to_owned();
    let desired = Document { version: 1, json }.read().unwrap();
    assert!(desired.last_canary.unwrap().promoted && desired.swaps[0].plugin.signature.is_some());
    for (source, applies) in [(Some("source"), true), (Some("fixed"), false), (None, false)] {
        let mut files = config().plugins;
        files.values_mut().for_each(|file| file.source = source.map(str::to_owned));
        assert_eq!(desired.swaps[0].applies(&files, jiff::Timestamp::UNIX_EPOCH), applies);
    }
}

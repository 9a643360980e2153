//! The manual's change feed, as it is printed there.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use weir_services::registry;
use weir_test_support::{Condition, Host, Kafka, Relay, eventually, throughout};

use super::with_registry;
use crate::{
    operator::Operator,
    peers::{Service, confluent},
    scene::{A_WHILE, PIPELINE, quick_rebalances},
};

const TABLES: [&str; 4] = ["orders", "customers", "products", "refunds"];
/// Of each table, in each round.
const CHANGES: u64 = 140;

/// For each table and row, the changes in the order of their first deliveries. A tombstone is `None`.
fn first_deliveries(events: &[Value]) -> BTreeMap<(String, String), Vec<Option<u64>>> {
    let (mut seen, mut rows) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for event in events.iter().filter(|event| seen.insert(event["id"].to_string())) {
        let text = |name: &str| event[name].as_str().unwrap().to_owned();
        let lsn = event["data"]["source"]["lsn"].as_u64();
        assert_eq!(lsn.is_none(), event["tombstone"] == "true", "{event}");
        rows.entry((text("topic"), text("partitionkey"))).or_default().push(lsn);
    }
    rows
}

#[test]
fn a_change_feed_reaches_a_protected_service_in_key_order_through_a_kill_and_a_registry_outage() {
    let (kafka, service, relay) = (Kafka::shared(), Service::start(), Relay::to(registry::PORT));
    let topic = |table: &str| kafka.name(&format!("cdc.shop.{table}"));
    let mut expected = BTreeMap::<_, Vec<_>>::new();
    let mut change = |table: &str, round: u64, version: &str| {
        let first = round * CHANGES;
        confluent("changes.py", &kafka, &[&topic(table), &first.to_string(), &CHANGES.to_string(), version]);
        for lsn in first..first + CHANGES {
            let row = expected.entry((topic(table), format!(r#"{{"id":{}}}"#, lsn % 20))).or_default();
            row.extend([Some(lsn)].into_iter().chain((lsn % 7 == 6).then_some(None)));
        }
        expected.clone()
    };
    let mut so_far = BTreeMap::new();
    for table in &TABLES[..3] {
        kafka.topic(&format!("cdc.shop.{table}"), 3);
        so_far = change(table, 0, "1");
    }
    let keys = json!({
        "topic_pattern": format!(r"{}\.shop\..*", kafka.name("cdc")),
        "group": topic("sync"),
        "idempotency": { "id": ["key", "json:/source/lsn"] },
        "rate": 200,
    });
    let config = kafka.config().client_properties(quick_rebalances()).pipeline(PIPELINE, service.keys());
    let mut host = Host::start(&with_registry(config.pipeline(PIPELINE, keys), relay.port()));
    eventually("some have arrived", || service.events().len() > 100);
    host.kill();
    assert_ne!(first_deliveries(&service.events()), so_far, "the kill came too late");
    host.run();
    eventually("the first round has arrived", || first_deliveries(&service.events()) == so_far);

    // A known schema goes on, while a new version and a new table wait.
    relay.set(Condition::Cut);
    so_far = change(TABLES[0], 1, "1");
    change(TABLES[1], 1, "2");
    kafka.topic(&format!("cdc.shop.{}", TABLES[3]), 3);
    let all = change(TABLES[3], 0, "1");
    eventually("the known schema has gone on", || first_deliveries(&service.events()) == so_far);
    eventually("the status tells of the outage", || {
        host.status()["problems"].to_string().contains("schema registry")
    });
    eventually("the doctor names it", || {
        host.weir(&["doctor", "--json"]).json_lines()[0]
            .to_string()
            .contains(r#""cause":"unreadable_messages""#)
    });
    throughout(A_WHILE, "the rest waits", || first_deliveries(&service.events()) == so_far);

    relay.set(Condition::Sound);
    eventually("all have arrived", || first_deliveries(&service.events()) == all);
    assert_eq!(kafka.count(&format!("{}.dlq", topic("sync"))), 0);
    assert_eq!(host.status()["topics"].as_array().unwrap().len(), TABLES.len());
    let events = service.events();
    let newest = events.iter().rfind(|event| event["data"]["after"]["note"] == "new").unwrap();
    let lsn = newest["data"]["source"]["lsn"].as_u64().unwrap();
    assert_eq!(newest["data"]["after"]["price"], format!("{}.{:02}", lsn / 100, lsn % 100));
    // The producer's duplicates are skipped. Only what ran at the kill may come twice.
    let ids = BTreeSet::from_iter(events.iter().map(|event| event["id"].to_string()));
    assert!(events.len() - ids.len() < 30, "{} repeats", events.len() - ids.len());
}

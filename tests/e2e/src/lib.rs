//! The tests are in `tests/e2e`. This is what they share with the program that freezes a release's files.

use std::path::{Path, PathBuf};

use weir_test_support::{Host, Kafka, Record, free_address};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "shop";
pub const DEAD_LETTERS: &str = "orders.failed";

/// Holds a folder for each release.
pub fn frozen_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../frozen")
}

/// The frozen handler and policy do what the header `do` says.
pub fn order(id: &str, task: &str) -> Record {
    Record::keyed(id, format!("for {id}")).with_header("id", id).with_header("do", task)
}

/// Creates the topics that a frozen configuration names, with the records that the release met.
pub fn fill(kafka: &Kafka) {
    [TOPIC, "answers", "swapped"].iter().for_each(|topic| kafka.create_topic(topic, 1, &[]));
    let tasks = ["echo", "retry", "echo", "reject", "drop", "echo"];
    kafka.produce(TOPIC, (0..).zip(tasks).map(|(offset, task)| order(&format!("id-{offset}"), task)));
}

/// On the SQLite store in that folder, if there is no other.
pub fn install(folder: &Path, kafka: &Kafka, store: Option<&str>, alerts: &str) -> Host {
    let variables =
        [("KAFKA", kafka.servers()), ("WEIR_STORE__URL", store.unwrap_or_default()), ("ALERTS", alerts)];
    Host::install_copy_of(folder, &variables)
}

/// With nothing that takes its alerts.
pub fn start(folder: &Path, kafka: &Kafka, store: Option<&str>) -> Host {
    let mut host = install(folder, kafka, store, &format!("http://{}", free_address()));
    host.run();
    host.await_ready();
    host
}

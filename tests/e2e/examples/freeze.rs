//! Fills `tests/frozen/VERSION`, beside its `weir.toml`, with what this build stores.

use std::{env, fs, path::Path};

use serde_json::json;
use weir_e2e::{DEAD_LETTERS, GROUP, TOPIC, fill, frozen_dir, order, start};
use weir_services::Postgres;
use weir_test_support::{Host, Kafka, Record, Site, eventually, plugin};

/// The journal forgets an entry after 90 days, and the log an id after `keep`. So their times move to 2100.
const KEEP_JOURNAL: &str = "UPDATE weir_journal SET at_ns = 4102444800000000000 + id";
const KEEP_IDS: &str = "UPDATE id_generations SET last_written_ms = 4102444800000";
/// As if ids had expired.
const HORIZON: &str =
    "UPDATE kv SET value = CAST('2025-01-01T00:00:00Z' AS BLOB) WHERE pipeline = 'weir ids'";
const KEEP_GENERATIONS: &str = "UPDATE weir_generations SET closes = '2100-01-01'";
const KEEP_SPOOL: &str =
    "UPDATE spool SET entry = CAST(json_set(CAST(entry AS TEXT), '$.at', '2100-01-02T00:00:00Z') AS BLOB)";
/// As a host writes it after five minutes. It is another pipeline's, or it would upset the forecast.
const TRAFFIC: &str = "INSERT INTO weir_traffic VALUES (CAST('retired' AS BYTES), 13674816, 10, 7, 3)";

fn main() {
    let folder = frozen_dir().join(env::args().nth(1).expect("give the name of the folder"));
    assert!(!folder.join("sqlite").exists(), "this version is frozen already");
    fs::copy(plugin("conformance"), folder.join("handler.wasm")).unwrap();
    fs::copy(plugin("conformance-policy"), folder.join("policy.wasm")).unwrap();

    let site = Site::reserve();
    let mut store = Postgres::start(site.dir(), site.port()).unwrap();
    let (mut host, broker) = live_a_little(&folder, Some(&store.url()));
    store.sql(&format!("{KEEP_JOURNAL}; {KEEP_GENERATIONS}; {}", TRAFFIC.replace("BYTES", "bytea"))).unwrap();
    fs::write(folder.join("postgres.sql"), store.dump().unwrap()).unwrap();
    store.stop().unwrap();
    go_on_without_the_store(&mut host, &Kafka::at(&broker.servers()));
    drop(broker);
    keep_file(&host, "fleet-copy.sqlite", KEEP_SPOOL, &folder.join("outage"));

    let (host, _broker) = live_a_little(&folder, None);
    let traffic = TRAFFIC.replace("BYTES", "BLOB");
    keep_file(&host, "store.sqlite", &format!("{KEEP_IDS}; {HORIZON}"), &folder.join("sqlite"));
    keep_file(&host, "fleet.sqlite", &format!("{KEEP_JOURNAL}; {traffic}"), &folder.join("sqlite"));
}

fn keep_file(host: &Host, file: &str, statements: &str, folder: &Path) {
    let made = host.dir().join("weir-data").join(file);
    // Closing it folds its write-ahead log in.
    rusqlite::Connection::open(&made).unwrap().execute_batch(statements).unwrap();
    fs::create_dir_all(folder).unwrap();
    fs::copy(made, folder.join(file)).unwrap();
}

/// Leaves a drop, a plugin and a command that only this host's copy has.
fn go_on_without_the_store(host: &mut Host, kafka: &Kafka) {
    host.run();
    host.await_ready();
    let dropped =
        || host.weir(&["journal", TOPIC, "--json"]).json_lines().iter().any(|entry| entry["dropped"] == 1);
    kafka.produce(TOPIC, [order("spooled", "drop")]);
    eventually("the drop is spooled", dropped);
    pull(host, "swap", &["--degraded-handler", &plugin("validate"), "--reason", "in the outage"]);
    pull(host, "set", &["--concurrency", "5"]);
    host.stop();
}

fn pull(host: &Host, command: &str, args: &[&str]) {
    host.weir(&[&[command, TOPIC, "--json", "--by", "release"], args].concat()).json_lines();
}

/// Leaves ids, a value, a drop, an unsent alert, commands and swaps in the store, and writes out the commit and the dead letter.
fn live_a_little(folder: &Path, store: Option<&str>) -> (Host, weir_services::Kafka) {
    let broker = weir_services::Kafka::start(&[]).unwrap();
    let kafka = Kafka::at(&broker.servers());
    fill(&kafka);
    let mut host = start(folder, &kafka, store);
    kafka.await_records("answers", 3);
    let letter = kafka.await_records(DEAD_LETTERS, 1).remove(0);
    let group = kafka.group(GROUP, TOPIC);
    eventually("all but offset 1 are committed", || group.finished_ranges() == ["weir1:1:AQQ"]);
    // A stamp holds only for the topic that it was made on, so `stamps.txt` freezes that.
    let (offset, metadata) = (group.offsets()[0], group.finished_ranges().remove(0));
    eventually("the alert is raised", || host.log().contains("1 new dead letter"));

    pull(&host, "swap", &["--handler", &plugin("storage-probe")]);
    kafka.produce(TOPIC, [Record::new(r#"[{"set": ["name", "kept", null]}]"#).with_header("id", "kv")]);
    kafka.await_records("answers", 4);
    pull(&host, "rollback", &[]);
    pull(&host, "swap", &["--degraded-handler", &plugin("wait"), "--set", "ms=1"]);
    pull(&host, "swap", &["--role", "handler", "--set", "answers=swapped", "--reason", "to be kept"]);
    pull(&host, "set", &["--concurrency", "7"]);
    kafka.produce(TOPIC, (0..9).map(|number| order(&format!("poison-{number}"), "retry")));
    eventually("an operator can accept them", || {
        host.weir(&["accept", TOPIC, "--reason", "poison"]).code == Some(0)
    });
    host.stop();

    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let headers = letter.headers.iter().map(|(name, value)| [text(name), text(value.as_ref().unwrap())]);
    let in_broker = json!({
        "commit": { "offset": offset, "metadata": metadata },
        "dead_letter": { "key": text(letter.key.as_ref().unwrap()), "payload": letter.text(), "headers": Vec::from_iter(headers) },
    });
    fs::write(folder.join("broker.json"), format!("{in_broker:#}\n")).unwrap();
    (host, broker)
}

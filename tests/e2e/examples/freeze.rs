//! Fills `tests/frozen/VERSION`, beside its `weir.toml`, with what this build stores.

use std::{fs, path::Path};

use serde_json::json;
use weir_e2e::{DEAD_LETTERS, GROUP, TOPIC, fill, frozen_dir, start};
use weir_services::Postgres;
use weir_test_support::{Host, Kafka, Record, Site, eventually, plugin};

/// The journal forgets an entry after 90 days, and the log an id after `keep`. So their times move to 2100.
const KEEP_JOURNAL: &str = "UPDATE weir_journal SET at_ns = 4102444800000000000 + id";
const KEEP_IDS: &str = "UPDATE recent_ids SET written_ms = 4102444800000; UPDATE generations SET last_written_ms = 4102444800000";
const KEEP_GENERATIONS: &str = "UPDATE weir_generations SET closes = '2100-01-01'";

fn main() {
    let folder = frozen_dir().join(env!("CARGO_PKG_VERSION"));
    assert!(!folder.join("sqlite").exists(), "this version is frozen already");
    fs::copy(plugin("conformance"), folder.join("handler.wasm")).unwrap();
    fs::copy(plugin("conformance-policy"), folder.join("policy.wasm")).unwrap();

    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    live_a_little(&folder, Some(&store.url()));
    store.sql(&format!("{KEEP_JOURNAL}; {KEEP_GENERATIONS}")).unwrap();
    fs::write(folder.join("postgres.sql"), store.dump().unwrap()).unwrap();

    let host = live_a_little(&folder, None);
    fs::create_dir(folder.join("sqlite")).unwrap();
    for (file, keep) in [("store.sqlite", KEEP_IDS), ("fleet.sqlite", KEEP_JOURNAL)] {
        let made = host.dir().join("weir-data").join(file);
        // Closing it folds its write-ahead log in.
        rusqlite::Connection::open(&made).unwrap().execute_batch(keep).unwrap();
        fs::copy(made, folder.join("sqlite").join(file)).unwrap();
    }
}

/// Ages the ids by two years, so that SQLite moves them into their long-term form.
fn seal_ids(host: &mut Host) {
    let open = |host: &Host| rusqlite::Connection::open(host.dir().join("weir-data/store.sqlite")).unwrap();
    host.stop();
    open(host).execute_batch("UPDATE recent_ids SET written_ms = written_ms - 730 * 86400000").unwrap();
    host.run();
    host.await_ready();
    eventually("they are sealed", || open(host).query_row("SELECT 1 FROM runs", [], |_| Ok(())).is_ok());
}

/// Leaves ids, a value, a drop, a lever and swaps in the store, and writes out the commit and the dead letter.
fn live_a_little(folder: &Path, store: Option<&str>) -> Host {
    let broker = weir_services::Kafka::start(&[]).unwrap();
    let kafka = Kafka::at(&broker.servers());
    fill(&kafka);
    let mut host = start(folder, &kafka, store);
    kafka.await_records("answers", 3);
    let letter = kafka.await_records(DEAD_LETTERS, 1).remove(0);
    let group = kafka.group(GROUP, TOPIC);
    eventually("all but offset 1 are committed", || group.commits()[0].metadata == "weir1:1:AQQ");
    let commit = group.commits().remove(0);

    if store.is_none() {
        seal_ids(&mut host);
    }

    let order = |verb, args: &[&str]| {
        host.weir(&[&[verb, TOPIC, "--json", "--by", "release"], args].concat()).json_lines()
    };
    order("swap", &["--handler", &plugin("storage-probe")]);
    kafka.produce(TOPIC, [Record::new(r#"[{"set": ["name", "kept", null]}]"#).with_header("id", "kv")]);
    kafka.await_records("answers", 4);
    order("rollback", &[]);
    order("swap", &["--degraded-handler", &plugin("wait"), "--set", "ms=1"]);
    order("swap", &["--role", "handler", "--set", "answers=swapped", "--reason", "to be kept"]);
    order("set", &["--concurrency", "7"]);
    host.stop();

    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let headers = letter.headers.iter().map(|(name, value)| [text(name), text(value.as_ref().unwrap())]);
    let in_broker = json!({
        "commit": { "offset": commit.offset, "metadata": commit.metadata },
        "dead_letter": { "key": text(letter.key.as_ref().unwrap()), "payload": letter.text(), "headers": Vec::from_iter(headers) },
    });
    fs::write(folder.join("broker.json"), format!("{in_broker:#}\n")).unwrap();
    host
}

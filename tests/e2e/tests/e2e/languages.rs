//! Plugins in Rust, Python and JavaScript, on a running host. Their source is in `tests/conformance`.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde_json::{Value, json};
use weir_services::Postgres;
use weir_test_support::{
    Host, Process, Receiver, Record, Reply, Site, eventually, eventually_within, plugin,
};

use crate::{
    operator::{Operator, assert_says, by_header},
    scene::{PIPELINE, Scene, numbered},
};

/// For compiling an interpreter on a loaded machine.
const COMPILE_DEADLINE: Duration = Duration::from_secs(600);
const TABLES: &str = "
    CREATE TABLE ledger (id int PRIMARY KEY);
    INSERT INTO ledger VALUES (0);
    CREATE TABLE ids (id bigint);
    CREATE TABLE typed (a bool, b bigint, c float8, d numeric, e text, f bytea, g timestamptz, h uuid,
                        i jsonb, j date, k int)";
const TYPED_ROWS: &str = r#"
    SELECT count(*) FROM typed WHERE a AND b = -9223372036854775808 AND c = 0.1 AND d = -9007199254740993.01
    AND e = 'it''s 🌊' AND f = '\x00ff' AND g = '2023-11-14 22:13:20.123Z'
    AND h = '0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44' AND i = '{"a": 1}' AND j = '2024-02-29' AND k IS NULL"#;

pub fn start(host: &mut Host) {
    host.run();
    eventually_within(COMPILE_DEADLINE, "the host is ready", || {
        host.assert_running();
        host.admin_status("/readyz") == Some(200)
    });
}

/// The key names the case, so that answers and dead letters can be told apart.
fn case(name: &str, payload: impl Into<Vec<u8>>) -> Record {
    Record::keyed(name, payload).with_header("do", name.split(':').next().unwrap())
}

fn by_key(records: Vec<Record>) -> BTreeMap<String, Record> {
    records
        .into_iter()
        .map(|record| (String::from_utf8(record.key.clone().unwrap()).unwrap(), record))
        .collect()
}

fn every_capability_works(handler: &str, suffix: &str, source: &str) {
    let site = Site::reserve();
    let database = Postgres::start(site.dir(), site.port()).unwrap();
    database.sql(TABLES).unwrap();
    let scene = Scene::new(1, Receiver::start(|_| Reply::ok().with_body("thanks")));
    let answers = scene.kafka.topic("answers", 1);
    let mut host = Host::install(&scene.config(json!({
        "handler": plugin(&format!("{handler}{suffix}")),
        "policy": plugin(&format!("conformance-policy{suffix}")),
        "settings": { "answers": answers, "reason": "not wanted" },
        "allow": { "sql": database.url(), "kv": true, "publish": [answers] },
        "batch": { "max": 16, "linger": "200ms" },
        "priority": by_header(),
        "retry": { "attempts": 2, "patience": "1s" },
    })));
    start(&mut host);

    scene.send([case("speak", "from the guest")]);
    host.await_warning(&["warn from the guest"]);
    assert_says(&host.log(), "info from the guest");
    let has_sample = |name: &str, label: &str, value: &str| {
        let page = host.admin_response("/metrics").unwrap_or_default();
        page.lines().any(|line| line.starts_with(name) && line.contains(label) && line.ends_with(value))
    };
    eventually("the plugin's metrics are exported", || {
        has_sample("weir_plugin_conformance_calls_total", r#"kind="spoken""#, " 2")
            && has_sample("weir_plugin_conformance_size_sum", PIPELINE, " 0.25")
    });

    let echo = case("echo", [0, 0xff, 0xfe]).with_header("trail", [0xff]);
    scene.send([
        echo.clone(),
        case("sql-then-throw", "INSERT INTO ledger VALUES (1)"),
        case("sql", "INSERT INTO ledger VALUES (2), (3)"),
        case("sql:twin", "INSERT INTO ledger VALUES (0)"),
        case("sql-types", ""),
        case("sql-json", "9007199254740993"),
        case("kv", "välue"),
        case("standard-client", "hello"),
        case("reject", "no such customer"),
        case("drop", ""),
    ]);
    scene.group.await_no_lag();

    let answered = by_key(scene.kafka.read(&answers));
    let answer = |key: &str| serde_json::from_str::<Value>(&answered[key].text()).unwrap();
    assert_eq!(
        Vec::from_iter(answered.keys()),
        ["echo", "kv", "sql", "sql-json", "sql-types", "standard-client"]
    );
    assert_eq!(answered["echo"].payload, echo.payload);
    assert!(echo.headers.iter().all(|header| answered["echo"].headers.contains(header)));
    assert_eq!(answer("kv"), json!([null, "välue", null]));
    assert_eq!(answer("standard-client"), json!([200, null, "thanks"]));
    assert_eq!((answer("sql"), answer("sql-types")), (json!(2), json!(["postgres", 1])));
    assert_eq!(database.sql("SELECT id FROM ids").unwrap(), "9007199254740993");
    assert_eq!(database.sql(TYPED_ROWS).unwrap(), "2");
    assert_eq!(database.sql("SELECT id FROM ledger ORDER BY id").unwrap(), "0\n2\n3");

    let letters = by_key(scene.await_dead_letters(3));
    assert_eq!(Vec::from_iter(letters.keys()), ["reject", "sql-then-throw", "sql:twin"]);
    assert_eq!(letters["reject"].header("weir-reason"), "no such customer");
    assert_says(&letters["sql:twin"].header("weir-reason"), "duplicate key");
    let told = letters["sql-then-throw"].header("weir-reason");
    assert_says(&told, "after the write");
    assert_says(&told, source);
    assert!(!host.log().contains("after the write"), "{}", host.log());
    eventually("the journal has the drop", || {
        json!(host.drops()).to_string().contains("dropped by the policy")
    });
}

#[test]
fn every_capability_works_in_rust() {
    every_capability_works("conformance", "", "cases.rs:");
}

#[test]
fn every_capability_works_in_async_rust() {
    every_capability_works("conformance-async", "", "cases.rs:");
}

#[test]
fn every_capability_works_in_python() {
    every_capability_works("conformance", "-python", "conformance.py:");
}

#[test]
fn every_capability_works_in_javascript() {
    every_capability_works("conformance", "-js", "conformance.ts:");
}

/// The machine code of interpreters in wasmtime's cache, with inodes: a compilation writes a new file.
fn large_files(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => files.extend(large_files(&entry.path())),
            Ok(metadata) if metadata.len() > 1 << 20 => files.extend([(entry.path(), metadata.ino())]),
            _ => {}
        }
    }
    files
}

#[test]
fn rust_is_swapped_for_python_under_load_with_nothing_lost_and_the_next_start_compiles_nothing() {
    const KEYS: u32 = 40;
    const BACKLOG: u32 = 200;
    let scene = Scene::new(2, Receiver::start(|_| Reply::ok().after(Duration::from_millis(40))));
    let mut host = Host::install(&scene.config(json!({ "concurrency": 8 })));
    host.compile_afresh();
    start(&mut host);
    let mut sent = 0;
    let mut keep_up_the_load = || {
        if sent < scene.receiver.accepted_count() as u32 + BACKLOG {
            scene.send(numbered(sent..sent + BACKLOG, KEYS));
            sent += BACKLOG;
        }
    };
    keep_up_the_load();
    scene.await_accepted(1);
    let members = scene.group.members();

    let (python, url) = (plugin("conformance-python"), scene.url_setting("/python"));
    let args = ["swap", PIPELINE, "--handler", &python, "--set", &url, "--set", "answers=unused"];
    let mut swap = Process::spawn(host.command(&args).stdout(Stdio::null()));
    eventually_within(COMPILE_DEADLINE, "Python has taken over", || {
        keep_up_the_load();
        let ended = swap.exit_status().inspect(|status| assert!(status.success(), "the swap failed"));
        ended.is_some() && scene.receiver.requests_to("/python") > BACKLOG as usize
    });
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..sent, KEYS);
    assert_eq!(scene.receiver.requests().len(), sent as usize, "repeats");
    assert_eq!((scene.group.members(), scene.dead_letter_count()), (members, 0));

    host.stop();
    let cache = host.dir().join("weir-data/compiled");
    let compiled = large_files(&cache);
    assert_eq!(compiled.len(), 1, "{compiled:?}");
    let statistics = compiled.keys().next().unwrap().with_extension("stats");
    let uses = || fs::read_to_string(&statistics).unwrap_or_default();
    let uses_before = uses();
    start(&mut host);
    assert_eq!(scene.path_in_use(), "/python");
    eventually("the cache has counted another use", || uses() != uses_before);
    assert_eq!(large_files(&cache), compiled);
}

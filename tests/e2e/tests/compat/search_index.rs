//! The sample `search-index` against OpenSearch.

use std::{thread::sleep, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};
use weir_services::Opensearch;
use weir_test_support::{Broker, Host, Kafka, Rabbitmq, Record, eventually, plugin, throughout};

const PIPELINE: &str = "search";
const PATIENCE: Duration = Duration::from_secs(1);

/// A host that keeps an index of its own in step with a topic.
struct Stage<'a, B> {
    host: Host,
    server: &'a Opensearch,
    index: String,
    topic: String,
    dead_letters: String,
    broker: B,
}

impl<'a, B: Broker> Stage<'a, B> {
    fn start(server: &'a Opensearch, broker: B, mut keys: Value) -> Self {
        let (index, topic, group) =
            (broker.name("products"), broker.topic("products", 1), broker.name("workers"));
        let mappings = json!({ "dynamic": "strict", "properties": { "n": { "type": "long" } } });
        // As if each replay came long after the deletes.
        let settings = json!({ "index.gc_deletes": "0s" });
        ask(server, Method::PUT, &index, json!({ "mappings": mappings, "settings": settings }));
        keys["settings"] = json!({ "url": server.url(), "index": index });
        let shared = json!({
            "topics": [topic],
            "group": group,
            "handler": plugin("search-index"),
            "allow": { "http": [server.url()] },
            "batch": { "max": 50 },
            "retry": { "backoff": "20ms", "max_backoff": "200ms", "patience": format!("{PATIENCE:?}") },
        });
        let host = Host::start(&broker.config().pipeline(PIPELINE, shared).pipeline(PIPELINE, keys));
        Self { host, server, index, topic, dead_letters: broker.side_topic(&group, "dlq"), broker }
    }

    fn send(&self, records: impl IntoIterator<Item = Record>) {
        self.broker.send(&self.topic, &mut records.into_iter());
    }

    fn ask(&self, method: Method, route: &str, body: Value) -> Value {
        ask(self.server, method, &format!("{}/{route}", self.index), body)
    }

    /// Each document's `n`, by id.
    fn contents(&self) -> Value {
        self.ask(Method::POST, "_refresh", Value::Null);
        let found = self.ask(Method::POST, "_search", json!({ "size": 10_000 }));
        let entry = |hit: &Value| (hit["_id"].as_str().unwrap().to_owned(), hit["_source"]["n"].clone());
        Value::Object(found["hits"]["hits"].as_array().unwrap().iter().map(entry).collect())
    }

    fn await_count(&self, count: usize) {
        eventually(&format!("the index holds {count}"), || {
            self.contents().as_object().unwrap().len() == count
        });
    }
}

#[track_caller]
fn ask(server: &Opensearch, method: Method, path: &str, body: Value) -> Value {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let answer: Value = runtime.block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        let request = client.request(method, format!("{}/{path}", server.url()));
        let request = if body.is_null() { request } else { request.json(&body) };
        request.send().await.unwrap().json().await.unwrap()
    });
    assert!(answer["error"].is_null(), "{path}: {answer}");
    answer
}

fn document(key: &str, n: u32) -> Record {
    Record::keyed(key, json!({ "n": n }).to_string()).with_header("product", key)
}

/// The index refuses it until its mapping has the field `colour`.
fn coloured(key: &str, n: u32) -> Record {
    Record::keyed(key, json!({ "n": n, "colour": "red" }).to_string()).with_header("product", key)
}

fn replay<B: Broker>(stage: &Stage<B>, letters: u64) {
    stage.broker.await_count(&stage.dead_letters, letters);
    stage.ask(Method::PUT, "_mapping", json!({ "properties": { "colour": { "type": "keyword" } } }));
    stage.host.weir(&["dlq", "replay", PIPELINE]).text();
}

#[test]
fn a_replayed_dead_letter_undoes_no_later_write_or_delete() {
    let server = Opensearch::start().unwrap();
    let stage = Stage::start(&server, Kafka::shared(), json!({ "ordering": "partition" }));
    let tombstone = Record { payload: None, ..document("deleted", 0) };
    stage.send([coloured("changed", 1), coloured("deleted", 1), coloured("last", 1)]);
    stage.send([document("changed", 2), document("deleted", 2), tombstone, document("end", 1)]);
    eventually("the later messages are in", || stage.contents() == json!({ "changed": 2, "end": 1 }));
    replay(&stage, 3);
    eventually("the last letter is in", || stage.contents()["last"] == 1);
    assert_eq!(stage.contents(), json!({ "changed": 2, "end": 1, "last": 1 }));
    assert_eq!(stage.broker.count(&stage.dead_letters), 3);

    // As after a topic is made again: the index holds a far higher offset, of an earlier time.
    stage.ask(
        Method::PUT,
        &format!("_doc/moved?version_type=external&version={}", 1_u64 << 60),
        json!({ "n": 1 }),
    );
    stage.send([document("moved", 2), document("moved", 3)]);
    eventually("newer messages win", || stage.contents()["moved"] == 3);
}

#[test]
fn on_rabbitmq_a_routing_key_merges_nothing_and_a_replay_undoes_nothing() {
    let server = Opensearch::start().unwrap();
    let stage = Stage::start(&server, Rabbitmq::shared("classic"), json!({}));
    stage.send((0..20).map(|n| Record::keyed("product.changed", json!({ "n": n }).to_string())));
    stage.await_count(20);

    let keys = json!({ "key_header": "product", "ordering": "partition" });
    let stage = Stage::start(&server, Rabbitmq::shared("classic"), keys);
    stage.send([coloured("changed", 1), coloured("last", 1)]);
    stage.broker.await_count(&stage.dead_letters, 2);
    stage.send([document("changed", 2)]);
    stage.await_count(1);
    replay(&stage, 2);
    stage.await_count(2);
    assert_eq!(stage.contents(), json!({ "changed": 2, "last": 1 }));
}

#[test]
fn a_fault_of_the_whole_index_makes_no_dead_letter() {
    const EACH: u32 = 300;
    let server = Opensearch::start().unwrap();
    let stage = Stage::start(&server, Kafka::shared(), json!({}));
    let setting = |name: &str, value: Value| {
        [value, Value::Null].map(|value| (Method::PUT, "_settings", json!({ name: value })))
    };
    let faults = [
        ["_close", "_open"].map(|route| (Method::POST, route, Value::Null)),
        setting("index.blocks.read_only", json!(true)),
        setting("index.blocks.read_only_allow_delete", json!(true)),
        setting("index.blocks.write", json!(true)),
        setting("index.default_pipeline", json!("missing")),
    ];
    for (round, [begin, end]) in (0..).zip(faults) {
        stage.ask(begin.0, begin.1, begin.2);
        stage.send((round * EACH..(round + 1) * EACH).map(|n| document(&n.to_string(), n)));
        sleep(PATIENCE);
        throughout(3 * PATIENCE, "no dead letter", || stage.broker.count(&stage.dead_letters) == 0);
        stage.ask(end.0, end.1, end.2);
        stage.await_count(((round + 1) * EACH) as usize);
    }
    assert_eq!(stage.broker.count(&stage.dead_letters), 0);
}

//! `search-index` against a model of the bulk API. `cargo xtask compat` runs it against OpenSearch itself.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, http::StatusCode, response::IntoResponse};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weir_core::{Delivery, Header, Message, Offset, Outcome};
use weir_sandbox::Handler;

use crate::support::*;

const INDEX: &str = "products";
const NOON_MS: i64 = 1_780_000_000_000;

/// By index and id, the version and the document. A deleted document is forgotten at once.
type Documents = BTreeMap<(String, String), (u64, Value)>;

struct Search {
    server: Server,
    handler: Handler,
    documents: Arc<Mutex<Documents>>,
}

impl Search {
    /// It takes six actions at most.
    async fn start(settings: Value) -> Self {
        let documents = Arc::<Mutex<Documents>>::default();
        let shared = documents.clone();
        let server = Server::start(move |request| {
            let mut lines = request.body.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let mut actions = Vec::new();
            while let Some(Value::Object(action)) = lines.next() {
                let (verb, target) = action.into_iter().next().unwrap();
                actions.push(((verb == "index").then(|| lines.next().unwrap()), verb, target));
            }
            if actions.len() > 6 {
                return StatusCode::PAYLOAD_TOO_LARGE.into_response();
            }
            let items = actions.into_iter().map(
                |(document, verb, target)| json!({ verb: apply(&mut shared.lock(), &target, document) }),
            );
            Json(json!({ "items": Vec::from_iter(items) })).into_response()
        })
        .await;
        Self { handler: sought(&server, settings).await, server, documents }
    }

    /// One call for each.
    async fn run<const N: usize>(&self, deliveries: [Delivery; N]) -> Vec<&'static str> {
        let mut kinds = Vec::new();
        for delivery in deliveries {
            kinds.push(kind(&outcomes(&self.handler, &[delivery]).await[0]));
        }
        kinds
    }

    fn contents(&self) -> Value {
        let documents = self.documents.lock();
        let own = documents.iter().filter(|((index, _), _)| index == INDEX);
        Value::Object(own.map(|((_, id), (_, document))| (id.clone(), document["n"].clone())).collect())
    }
}

/// A document with a `status` is its own answer.
fn apply(documents: &mut Documents, target: &Value, document: Option<Value>) -> Value {
    if let Some(answer) = document.as_ref().filter(|document| document["status"].is_u64()) {
        return answer.clone();
    }
    let text = |name: &str| target[name].as_str().unwrap_or_default().to_owned();
    let (place, version) = ((text("_index"), text("_id")), target["version"].as_u64());
    if let (Some(version), Some(&(stored, _))) = (version, documents.get(&place))
        && (stored > version || (stored == version && target["version_type"] == "external"))
    {
        let reason = format!("[{}]: version conflict, current version [{stored}] is higher", place.1);
        return json!({ "status": 409, "error": { "type": "version_conflict_engine_exception", "reason": reason } });
    }
    let status = match document {
        Some(document) => documents.insert(place, (version.unwrap_or(1), document)).map_or(201, |_| 200),
        None => documents.remove(&place).map_or(404, |_| 200),
    };
    json!({ "status": status })
}

async fn sought(server: &Server, mut settings: Value) -> Handler {
    (settings["url"], settings["index"]) = (json!(server.url), json!(INDEX));
    load("search-index", with_http(settings, vec![grant(&server.url)])).await
}

fn changed(mut delivery: Delivery, change: impl FnOnce(&mut Message)) -> Delivery {
    change(Arc::get_mut(&mut delivery.message).unwrap());
    delivery
}

/// Sets the document `a` to `n`, or deletes it.
fn write(n: Option<u32>, offset: Option<i64>, second: i64) -> Delivery {
    let document = n.map(|n| json!({ "n": n }).to_string());
    changed(keyed(Some("a"), document.as_deref()), |message| {
        message.position = offset.map(|offset| (0, Offset(offset)));
        message.timestamp_ms = NOON_MS + 1000 * second;
    })
}

fn with_header(delivery: Delivery, name: &str, value: &str) -> Delivery {
    changed(delivery, |message| message.record.headers.push(Header::text(name, value)))
}

fn replayed(delivery: Delivery) -> Delivery {
    let id = delivery.message.id.to_string();
    with_header(delivery, "weir-id", &id)
}

#[tokio::test]
async fn a_batch_of_documents_is_one_request_and_no_payload_deletes() {
    let search = Search::start(json!({})).await;
    let batch =
        [keyed(Some("a\"\n"), Some("{\n\"n\": 1}")), keyed(Some("b"), Some("{}")), delivery(r#"{"n":3}"#)];
    assert!(outcomes(&search.handler, &batch).await.iter().all(|answer| kind(answer) == "done"));
    let [request] = &search.server.received()[..] else { panic!("not one request") };
    assert_eq!(request.uri.path(), "/_bulk");
    assert!(request.body.ends_with('\n'));

    assert_eq!(search.run([keyed(Some("b"), None), keyed(Some("never"), None)]).await, ["done"; 2]);
    assert_eq!(search.contents(), json!({ "a\"\n": 1, batch[2].message.id.to_string(): 3 }));
}

#[tokio::test]
async fn each_item_has_its_own_outcome_and_a_fault_of_the_index_rejects_nothing() {
    let refusal = |status: u16, kind: &str, reason: &str| {
        json!({ "status": status, "error": { "type": kind, "reason": reason } }).to_string()
    };
    let cases = [
        (refusal(400, "mapper_parsing_exception", "price"), "reject"),
        (refusal(400, "illegal_argument_exception", "Document contains at least one immense term"), "reject"),
        ("{}".into(), "done"),
        ("{}\n{\"delete\":{}}".into(), "reject"),
        (refusal(400, "index_closed_exception", "closed"), "unavailable"),
        (refusal(400, "validation_exception", "too many shards"), "unavailable"),
        (refusal(400, "illegal_argument_exception", "no write index is defined for alias"), "unavailable"),
        (refusal(403, "cluster_block_exception", "read-only"), "unavailable"),
        (refusal(404, "index_not_found_exception", "no such index"), "unavailable"),
        (refusal(429, "rejected_execution_exception", "queue"), "unavailable"),
        (refusal(409, "conflict", "with no version"), "retry"),
        (refusal(500, "exception", "unknown"), "retry"),
    ];
    let batch = cases.iter().map(|(payload, _)| delivery(payload)).chain([keyed(Some(""), Some("{}"))]);
    let answers = outcomes(&Search::start(json!({})).await.handler, &Vec::from_iter(batch)).await;
    let expected = cases.iter().map(|(_, expected)| *expected).chain(["reject"]);
    assert_eq!(Vec::from_iter(answers.iter().map(kind)), Vec::from_iter(expected));
    assert_eq!(reason(&answers[0]), "400 mapper_parsing_exception: price");
}

#[tokio::test]
async fn a_reply_that_is_not_about_the_items_finishes_and_rejects_nothing() {
    let server = Server::start(|request| {
        let document: Value = serde_json::from_str(request.body.lines().last().unwrap_or("{}")).unwrap();
        let status = StatusCode::from_u16(document["status"].as_u64().unwrap_or(200) as u16).unwrap();
        (status, [("location", "/login")], r#"{"items":[]}"#)
    })
    .await;
    let handler = sought(&server, json!({})).await;
    for status in [200, 302, 307, 400, 404, 502, 504] {
        let answer: Outcome = outcome(&handler, &json!({ "status": status }).to_string()).await;
        assert_eq!(kind(&answer), "unavailable", "{status}");
    }
}

#[tokio::test]
async fn messages_that_share_only_a_routing_key_are_kept_apart() {
    let routed = |n| with_header(write(Some(n), None, 0), "amqp-routing-key", "a");
    let search = Search::start(json!({})).await;
    let (first, second) = (routed(1), routed(2));
    let expected = json!({ first.message.id.to_string(): 1, second.message.id.to_string(): 2, "a": 3 });
    search.run([first, second, with_header(routed(3), "product", "a")]).await;
    assert_eq!(search.contents(), expected);

    let search = Search::start(json!({ "routing_key_is_id": true })).await;
    search.run([routed(1), routed(2)]).await;
    assert_eq!(search.contents(), json!({ "a": 2 }));
}

#[tokio::test]
async fn a_replay_undoes_no_later_write_or_delete_with_or_without_offsets() {
    for has_offsets in [true, false] {
        let search = Search::start(json!({})).await;
        // With offsets, the time need not tell them apart.
        let nth = |n, place| write(n, has_offsets.then_some(place), if has_offsets { 0 } else { place });
        let kinds = search.run([nth(Some(3), 3), replayed(nth(Some(1), 1)), replayed(nth(None, 2))]).await;
        assert_eq!((kinds, search.contents()), (vec!["done"; 3], json!({ "a": 3 })));
        let kinds = search.run([nth(None, 5), replayed(nth(Some(4), 4))]).await;
        assert_eq!((kinds, search.contents()), (vec!["done"; 2], json!({})));
        search.run([replayed(nth(Some(6), 6))]).await;
        assert_eq!(search.contents(), json!({ "a": 6 }));
    }
}

#[tokio::test]
async fn a_newer_message_wins_though_its_clock_is_behind_or_its_offsets_began_anew() {
    let search = Search::start(json!({})).await;
    let steps = [
        (write(Some(1), Some(500), 100), "done", 1),
        (write(Some(2), Some(502), 50), "done", 2),
        (replayed(write(Some(0), Some(501), 70)), "reject", 2),
        (write(Some(3), Some(0), 200), "done", 3),
        (write(Some(4), Some(1), 200), "done", 4),
        (replayed(write(Some(5), Some(2), 201)), "done", 5),
        (replayed(write(Some(0), Some(900), 150)), "done", 5),
        (write(Some(6), Some(3), 10), "done", 6),
    ];
    for (step, (delivery, expected, n)) in steps.into_iter().enumerate() {
        let kinds = search.run([delivery]).await;
        assert_eq!((kinds[0], search.contents()), (expected, json!({ "a": n })), "step {step}");
    }
}

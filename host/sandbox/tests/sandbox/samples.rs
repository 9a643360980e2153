//! The sample plugins.

use std::time::{Duration, SystemTime};

use axum::{Json, http::StatusCode, response::IntoResponse};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use weir_engine::{Outcome, Publish};
use weir_sandbox::{Handler, PluginOptions};

use crate::support::*;

fn aimed_at(url: &str) -> PluginOptions {
    with_http(json!({ "url": url, "index": "products" }), vec![grant(url)])
}

#[tokio::test]
async fn webhook_maps_each_status_to_its_outcome() {
    let server = Server::start(|request| request.body.parse::<StatusCode>().unwrap()).await;
    let webhook = load("webhook", aimed_at(&server.url)).await;
    let table: [(&str, &[u16]); 4] = [
        ("done", &[200, 201, 204]),
        ("unavailable", &[401, 403, 429, 503]),
        ("retry", &[304, 408, 500, 502, 504]),
        ("reject", &[400, 404, 409, 422]),
    ];
    for (expected, statuses) in table {
        for status in statuses {
            assert_eq!(kind(&outcome(&webhook, &status.to_string()).await), expected, "{status}");
        }
    }
}

#[tokio::test]
async fn webhook_posts_the_payload_under_the_message_id() {
    let server = Server::start(|_| ()).await;
    let batch = [delivery("payload"), keyed(Some("key"), None)];
    outcomes(&load("webhook", aimed_at(&server.url)).await, &batch).await;
    let received = server.received();
    assert_eq!(received.iter().map(|request| &request.body).collect::<Vec<_>>(), ["payload", ""]);
    assert_eq!(received[0].headers["idempotency-key"], batch[0].message.id.to_string());
    assert_eq!(received[1].headers["content-length"], "0");
}

#[tokio::test]
async fn webhook_honours_retry_after_in_seconds_or_as_a_date() {
    let server =
        Server::start(|request| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", request.body.clone())]))
            .await;
    let webhook = load("webhook", aimed_at(&server.url)).await;
    let delay = async |header: &str| match outcome(&webhook, header).await {
        Outcome::Unavailable { after, .. } => after.map(|after| after.as_secs()),
        other => panic!("{other:?}"),
    };
    assert_eq!(delay("7").await, Some(7));
    assert_eq!(delay("soon").await, None);
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!((3500..=3600).contains(&delay(&in_an_hour).await.unwrap()));
}

#[tokio::test]
async fn webhook_is_unavailable_without_a_connection_and_retries_a_timeout() {
    let deaf = TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/secret", deaf.local_addr().unwrap());
    let refused = outcome(&load("webhook", aimed_at(&url)).await, "").await;
    assert_eq!(kind(&refused), "unavailable");
    assert!(!reason(&refused).contains("secret"), "{refused:?}");

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let webhook = load("webhook", PluginOptions { timeout: Duration::from_secs(3), ..aimed_at(&url) }).await;
    let reason = "the HTTP request timed out".into();
    assert_eq!(outcome(&webhook, "").await, Outcome::Retry { reason, after: None });
}

const ORDER: &str = r#"{"id":" o\"1","customer":"Ada ","amount":19.90,"currency":"eur","items":[{"sku":"a","quantity":2}],"x":1}"#;

#[tokio::test]
async fn validate_rejects_each_flaw_with_its_cause() {
    let validate = load("validate", options(json!({}))).await;
    assert_eq!(outcome(&validate, ORDER).await, Outcome::Done(Vec::new()));
    let flaws = [
        ("19.90", "0", "amount must be"),
        ("19.90", "\"19.90\"", "amount must be"),
        ("eur", "e1r", "currency must be"),
        ("eur", "euro", "currency must be"),
        (":2", ":0", "items[0].quantity"),
        (":2", ":1.5", "invalid type"),
        ("customer", "client", "missing field `customer`"),
        (ORDER, "", "not a JSON object"),
        (ORDER, r#"["o","c",1,"EUR",[]]"#, "not a JSON object"),
    ];
    for (good, bad, cause) in flaws {
        let answer = outcome(&validate, &ORDER.replace(good, bad)).await;
        assert_eq!(kind(&answer), "reject");
        assert_says(reason(&answer), cause);
    }
}

#[tokio::test]
async fn validate_publishes_a_cleaned_order_under_the_same_key() {
    let mut options = options(json!({ "publish": "clean" }));
    options.grants.publish = vec!["clean".into()];
    let answers = outcomes(&load("validate", options).await, &[keyed(Some("key"), Some(ORDER))]).await;
    let cleaned = br#"{"id":"o\"1","customer":"Ada","amount":19.90,"currency":"EUR","items":[{"sku":"a","quantity":2}]}"#;
    let (key, payload) = (Some(b"key"[..].into()), Some(cleaned[..].into()));
    assert_eq!(
        answers,
        [Outcome::Done(vec![Publish { topic: "clean".into(), key, payload, headers: vec![] }])]
    );
}

/// A bulk API that takes four actions at most, and gives each the status that its id names, or 201.
async fn search_index() -> (Server, Handler) {
    let server = Server::start(|request| {
        let mut lines = request.body.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut items = Vec::new();
        while let Some(Value::Object(action)) = lines.next() {
            let (verb, target) = action.into_iter().next().unwrap();
            if verb == "index" {
                lines.next().unwrap();
            }
            let status = target["_id"].as_str().unwrap().parse().unwrap_or(201);
            let error =
                (status == 400).then(|| json!({ "type": "mapper_parsing_exception", "reason": "price" }));
            items.push(json!({ verb: { "status": status, "error": error } }));
        }
        match items.len() {
            ..=4 => Json(json!({ "items": items })).into_response(),
            _ => StatusCode::PAYLOAD_TOO_LARGE.into_response(),
        }
    })
    .await;
    let handler = load("search-index", aimed_at(&server.url)).await;
    (server, handler)
}

#[tokio::test]
async fn search_index_writes_and_deletes_in_one_request() {
    let (server, handler) = search_index().await;
    let batch = [keyed(Some("a\"\n"), Some("{\n\"n\": 1}")), keyed(Some("b"), None), delivery("{}")];
    assert!(outcomes(&handler, &batch).await.iter().all(|answer| kind(answer) == "done"));

    let [request] = &server.received()[..] else { panic!("not one request") };
    assert_eq!(request.uri.path(), "/_bulk");
    assert!(request.body.ends_with('\n'));
    let lines: Vec<Value> = request.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let action = |verb: &str, id: &str| json!({ verb: { "_index": "products", "_id": id } });
    let by_id = action("index", &batch[2].message.id.to_string());
    assert_eq!(lines, [action("index", "a\"\n"), json!({ "n": 1 }), action("delete", "b"), by_id, json!({})]);
}

#[tokio::test]
async fn search_index_gives_each_item_its_own_outcome_and_splits_a_request_that_is_too_large() {
    let (_server, handler) = search_index().await;
    let cases = [
        ("400", Some("{}"), "reject"),
        ("good", Some("{}"), "done"),
        ("smuggled", Some("{}\n{\"delete\":{}}"), "reject"),
        ("", Some("{}"), "reject"),
        ("429", Some("{}"), "unavailable"),
        ("409", Some("{}"), "retry"),
        ("500", Some("{}"), "retry"),
        ("404", None, "done"),
    ];
    let answers = outcomes(&handler, &cases.map(|(key, payload, _)| keyed(Some(key), payload))).await;
    assert_eq!(answers.iter().map(kind).collect::<Vec<_>>(), cases.map(|(.., expected)| expected));
    assert_eq!(reason(&answers[0]), "400 mapper_parsing_exception: price");
}

#[tokio::test]
async fn search_index_finishes_and_rejects_nothing_on_a_reply_that_is_not_about_its_items() {
    for (status, expected) in [(StatusCode::OK, "retry"), (StatusCode::NOT_FOUND, "unavailable")] {
        let server = Server::start(move |_| (status, r#"{"items":[]}"#)).await;
        assert_eq!(kind(&outcome(&load("search-index", aimed_at(&server.url)).await, "{}").await), expected);
    }
}

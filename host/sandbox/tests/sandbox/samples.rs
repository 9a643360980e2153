//! The sample plugins.

mod search_index;

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use weir_core::{Outcome, Publish};
use weir_sandbox::PluginOptions;

use crate::support::*;

fn sought(url: &str) -> PluginOptions {
    with_http(json!({ "url": url }), vec![grant(url)])
}

#[tokio::test]
async fn webhook_maps_each_status_to_its_outcome() {
    let server = Server::start(|request| request.body.parse::<StatusCode>().unwrap()).await;
    let webhook = load("webhook", sought(&server.url)).await;
    let table: [(&str, &[u16]); 4] = [
        ("done", &[200, 201, 204]),
        ("unavailable", &[401, 403, 429, 502, 503, 504]),
        ("retry", &[304, 408, 409, 500]),
        ("reject", &[400, 404, 422]),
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
    outcomes(&load("webhook", sought(&server.url)).await, &batch).await;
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
    let webhook = load("webhook", sought(&server.url)).await;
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
    let refused = outcome(&load("webhook", sought(&url)).await, "").await;
    assert_eq!(kind(&refused), "unavailable");
    assert!(!reason(&refused).contains("secret"), "{refused:?}");

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let webhook = load("webhook", PluginOptions { timeout: Duration::from_secs(3), ..sought(&url) }).await;
    let late = outcome(&webhook, "").await;
    assert_eq!((kind(&late), reason(&late)), ("retry", "the HTTP request timed out"));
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

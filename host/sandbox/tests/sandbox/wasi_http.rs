//! What is particular to `wasi:http`. The rules that it shares with `http` are tested there, on both.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Router;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Barrier, Semaphore},
};
use weir_core::Pressure;
use weir_sandbox::{Handler, PluginOptions, Policy};

use crate::support::*;

fn order(url: &str, more: Value) -> String {
    let mut order = json!({ "method": "POST", "url": url, "headers": {} });
    order.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    order.to_string()
}

fn granting(url: &str) -> PluginOptions {
    with_http(json!({}), vec![grant(url)])
}

async fn send(fetcher: &Handler, url: &str, more: Value) -> String {
    reason(&outcome(fetcher, &order(url, more)).await).to_owned()
}

async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

#[tokio::test]
async fn without_a_grant_a_handler_does_not_count_as_waiting_and_is_denied_like_any_policy() {
    let server = Server::start(|_| "ok").await;
    assert!(load("wasi-fetch", granting(&server.url)).await.waits());
    let ungranted = load("wasi-fetch", options(json!({}))).await;
    assert!(!ungranted.waits());
    assert_says(send(&ungranted, &server.url, json!({})).await, "HttpRequestDenied");

    let policy = Policy::load(&SANDBOX, &compiled("wasi-fetch-policy").await, granting(&server.url)).await;
    let batch = [delivery(&order(&server.url, json!({})))];
    let decisions = policy.unwrap().decide(Pressure::default(), &batch).await.unwrap();
    assert_eq!(decisions, [dropped("ErrorCode::HttpRequestDenied")]);
    assert!(server.received().is_empty());
}

#[tokio::test]
async fn requests_run_side_by_side_and_their_time_counts_once() {
    const WAIT: Duration = Duration::from_millis(100);
    let together = Arc::new(Barrier::new(8));
    let answer = async move || {
        together.wait().await;
        tokio::time::sleep(WAIT).await;
        "ok"
    };
    let url = serve(Router::new().fallback(answer)).await;
    let fetcher = load("wasi-fetch", granting(&url)).await;
    let began = Instant::now();
    let handled = fetcher.call(&[delivery(&order(&url, json!({ "copies": 40 })))], None).await.unwrap();
    assert!((WAIT..=began.elapsed()).contains(&handled.downstream), "{:?}", handled.downstream);
    assert_eq!(reason(&handled.outcomes[0]), ["200 ok"; 40].join(", "));
}

#[tokio::test]
async fn a_request_times_out_before_its_call_does() {
    let url = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let fetcher =
        load("wasi-fetch", PluginOptions { timeout: Duration::from_secs(3), ..granting(&url) }).await;
    assert_says(send(&fetcher, &url, json!({})).await, "HttpResponseTimeout");
}

#[tokio::test]
async fn a_request_ends_with_its_call() {
    let (together, open) = (Arc::new(Barrier::new(2)), Arc::new(Semaphore::new(2)));
    let watched = open.clone();
    let answer_one = async move || {
        let _until_the_client_hangs_up = open.acquire().await;
        if !together.wait().await.is_leader() {
            std::future::pending::<()>().await;
        }
    };
    let url = serve(Router::new().fallback(answer_one)).await;
    let options = PluginOptions { timeout: Duration::from_secs(600), ..granting(&url) };
    let fetcher = load("wasi-fetch", options).await;
    assert_eq!(send(&fetcher, &url, json!({ "forget": true, "copies": 2, "words": 0 })).await, "forgotten");
    assert!(tokio::time::timeout(Duration::from_secs(60), watched.acquire_many(2)).await.is_ok());
}

#[tokio::test]
async fn a_body_is_sent_whole_and_those_in_flight_may_not_pass_the_instances_memory() {
    let server = Server::start(|_| "ok").await;
    let silent = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let options = with_http(json!({}), vec![grant(&server.url), grant(&silent)]);
    let options = PluginOptions { memory_bytes: 4 << 20, timeout: Duration::from_secs(8), ..options };
    let fetcher = load("wasi-fetch", options).await;
    let stated = json!({ "words": 250_000, "headers": { "content-length": "1000000" } });
    for _ in 0..5 {
        assert_eq!(send(&fetcher, &server.url, stated.clone()).await, "200 ok");
    }
    assert_eq!(server.received()[4].body.len(), 1_000_000);
    let answers = send(&fetcher, &silent, json!({ "words": 250_000, "copies": 5 })).await;
    assert_eq!(answers.matches("HttpRequestBodySize").count(), 1, "{answers}");
}

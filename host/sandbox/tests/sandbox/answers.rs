//! What the host makes of a plugin whose SDK maps answers in another way, and marks no origins.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::json;
use weir_core::{Header, Record};
use weir_sandbox::Handler;

use crate::support::*;

/// As released in 0.1.0.
const WEBHOOK: &[u8] = include_bytes!("../../../../tests/e2e/fixtures/webhook-0.1.0.wasm");

/// Posts to a server that answers with the status that the payload begins with, and echoes the payload.
async fn released_webhook() -> (Handler, Server) {
    let server = Server::start(|request| {
        let status: StatusCode = request.body[..3].parse().unwrap();
        (status, [("retry-after", "7"), ("location", "/elsewhere?token=1")], request.body[3..].to_owned())
    })
    .await;
    let compiled = SANDBOX.compile(WEBHOOK.to_vec().into()).await.unwrap();
    let options = with_http(json!({ "url": server.url }), vec![grant(&server.url)]);
    (Handler::load(&SANDBOX, &compiled, options).await.unwrap(), server)
}

#[tokio::test]
async fn a_webhook_built_for_0_1_0_gets_todays_outcomes_alone_and_in_a_batch() {
    let (webhook, server) = released_webhook().await;
    let cases = [
        ("200", "done", ""),
        ("302", "unavailable", "HTTP 302: redirected to /elsewhere"),
        ("303", "reject", "HTTP 303: redirected to /elsewhere"),
        ("307", "unavailable", "HTTP 307: redirected to /elsewhere"),
        ("400 not HTTP 409", "reject", "HTTP 400: not HTTP 409"),
        ("409 in flight", "retry", "HTTP 409: in flight"),
        ("500 like HTTP 502", "retry", "HTTP 500: like HTTP 502"),
        ("502 card 4111", "unavailable", "HTTP 502: card 4111"),
        ("504", "unavailable", "HTTP 504"),
    ];
    let together = outcomes(&webhook, &cases.map(|(payload, ..)| delivery(payload))).await;
    for ((payload, expected, detail), in_batch) in cases.into_iter().zip(together) {
        let alone = outcome(&webhook, payload).await;
        assert_eq!((kind(&alone), reason(&alone)), (expected, detail));
        assert_eq!(class(&alone), detail.split(':').next().unwrap());
        assert_eq!(
            delay(&alone),
            matches!(expected, "retry" | "unavailable").then_some(Duration::from_secs(7))
        );
        assert_eq!(alone, in_batch);
    }
    assert_eq!(server.received().len(), 2 * cases.len());
}

#[tokio::test]
async fn an_error_line_that_reports_a_reason_is_not_logged() {
    let handler = load("conformance", options(json!({ "answers": "answers" }))).await;
    let (payload, headers) = (Some(b"KeyError: 4111-1111"[..].into()), vec![Header::text("do", "report")]);
    let batch = [delivery_of(Record { payload, headers, ..Record::default() })];
    let log = log_of(async {
        let outcome = &outcomes(&handler, &batch).await[0];
        assert_eq!((class(outcome), reason(outcome)), ("failed in the handler", "KeyError: 4111-1111"));
    });
    let log = log.await;
    assert!(log.contains("on purpose") && !log.contains("4111-1111") && !log.contains("the rest"), "{log}");
}

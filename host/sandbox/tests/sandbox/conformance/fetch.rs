//! An async JavaScript handler has the SDK's `fetch`, and a plain one the engine's.

use axum::{
    http::{HeaderValue, StatusCode},
    response::{AppendHeaders, IntoResponse},
};

use super::guest::{Guest, answer, case, run};
use crate::support::*;

#[tokio::test]
async fn both_kinds_of_fetch_send_and_give_the_same() {
    let server = Server::start(|request| {
        if request.uri == "/empty" {
            return StatusCode::NO_CONTENT.into_response();
        }
        let mut headers = Vec::from_iter(request.headers.iter().map(|header| format!("{header:?}")));
        headers.sort();
        let given = [&b"caf\xe9"[..], b"2"].map(|value| ("x-given", HeaderValue::from_bytes(value).unwrap()));
        let echo = format!("{} {} {headers:?} {}", request.method, request.uri, request.body);
        (StatusCode::CONFLICT, AppendHeaders(given), echo).into_response()
    })
    .await;
    let mut answers = Vec::new();
    for guest in [Guest::js(), Guest::async_js()] {
        let handler = guest.posting_to(&server.url, &server.url).await;
        answers.push(answer(&run(&handler, case("fetch-forms", None)).await));
    }
    let [plain, stepped] = [0, 1].map(|guest| answers[guest].as_array().unwrap());
    assert_says(&plain[7], "PUT / ");
    assert_eq!(plain.len(), stepped.len());
    for (form, (plain, stepped)) in plain.iter().zip(stepped).enumerate() {
        assert_eq!(plain, stepped, "form {form}");
    }
}

//! The allow-list, credentials and limits of `http` and `wasi:http`, against loopback servers.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::{StatusCode, header::LOCATION},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use weir_sandbox::{Fault, Handler, Http, HttpGrant};

use crate::support::*;

macro_rules! on_both_imports {
    ($($test:ident),+) => {$(
        mod $test {
            #[tokio::test]
            async fn through_http() {
                super::$test("fetch").await;
            }

            #[tokio::test]
            async fn through_wasi_http() {
                super::$test("wasi-fetch").await;
            }
        }
    )+};
}

on_both_imports!(
    only_granted_origins_and_paths_are_reached,
    every_redirect_is_held_to_the_allow_list,
    a_write_follows_only_a_permanent_redirect_and_a_read_follows_any,
    no_redirect_is_followed_to_a_sign_in_page,
    a_client_cannot_follow_by_itself_what_would_lose_the_body,
    a_long_error_page_does_not_hide_its_status,
    a_grants_headers_cannot_be_overridden_or_carried_to_another_grant,
    a_response_past_the_limit_is_refused_with_or_without_a_length,
    a_call_makes_only_so_many_requests_for_each_message
);

pub async fn fetcher(guest: &str, grants: Vec<HttpGrant>) -> Handler {
    load(guest, with_http(json!({}), grants)).await
}

/// The status and body that the guest saw, or its error.
async fn send(fetcher: &Handler, method: &str, url: &str, headers: Value) -> String {
    let order = json!({ "method": method, "url": url, "headers": headers });
    reason(&outcome(fetcher, &order.to_string()).await).to_owned()
}

pub async fn post(fetcher: &Handler, url: &str) -> String {
    send(fetcher, "POST", url, json!({})).await
}

/// `/PATH/STATUS?TARGET` redirects.
fn redirect_or_ok(request: &Received) -> Response {
    let Some(target) = request.uri.query() else { return "ok".into_response() };
    let status: StatusCode = request.uri.path().rsplit('/').next().unwrap().parse().unwrap();
    (status, [(LOCATION, target)]).into_response()
}

fn with_secret(url: &str) -> HttpGrant {
    HttpGrant { headers: vec![("X-Api-Key".into(), "secret".into())], ..grant(url) }
}

async fn only_granted_origins_and_paths_are_reached(guest: &str) {
    let (granted, other) = (Server::start(redirect_or_ok).await, Server::start(redirect_or_ok).await);
    let fetcher = fetcher(guest, vec![grant(&format!("{}/v1", granted.url))]).await;
    for path in ["/v1", "/v1/", "/v1/orders", "/v1/a%2Fb"] {
        assert_eq!(post(&fetcher, &format!("{}{path}", granted.url)).await, "200 ok");
    }
    for path in ["/", "/v10", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2Fadmin", "/v1/..;/admin"] {
        assert_says(post(&fetcher, &format!("{}{path}", granted.url)).await, "Denied");
    }
    let inside = format!("{}/v1", granted.url);
    for url in
        [format!("{}/v1", other.url), inside.replace("http:", "https:"), inside.replace("//", "//user@")]
    {
        assert_says(post(&fetcher, &url).await, "Denied");
    }
    assert_says(send(&fetcher, "POST", &inside, json!({ "Host": "other" })).await, "Denied");
    assert_says(send(&fetcher, "trace", &inside, json!({})).await, "Denied");
    assert_eq!((granted.received().len(), other.received().len()), (4, 0));
}

#[tokio::test]
async fn a_malformed_or_ungranted_request_is_refused_with_the_cause() {
    let server = Server::start(redirect_or_ok).await;
    let fetcher = fetcher("fetch", vec![grant(&server.url)]).await;
    assert_says(send(&fetcher, "POST", &server.url, json!({ "a": "b\r\nc: d" })).await, "control code");
    assert_says(send(&fetcher, "POST", &server.url, json!({ "a": "b".repeat(70_000) })).await, "65536 bytes");
    assert_says(post(&load("fetch", options(json!({}))).await, &server.url).await, "no allow.http");
    assert!(server.received().is_empty());
}

async fn every_redirect_is_held_to_the_allow_list(guest: &str) {
    let (granted, other) = (Server::start(redirect_or_ok).await, Server::start(redirect_or_ok).await);
    let fetcher = fetcher(guest, vec![grant(&format!("{}/v1", granted.url))]).await;
    let through = async |target: &str| post(&fetcher, &format!("{}/v1/308?{target}", granted.url)).await;
    assert_eq!(through("/v1/end").await, "200 ok");
    assert_says(through("/admin").await, "Denied");
    assert_says(through(&format!("/v1/308?{}/v1", other.url)).await, "Denied");
    assert_says(through(&"/v1/308?".repeat(6)).await, "more than 5 redirects");
    assert!(other.received().is_empty());
    assert!(granted.received().iter().all(|request| request.uri.path().starts_with("/v1/")));
}

async fn a_write_follows_only_a_permanent_redirect_and_a_read_follows_any(guest: &str) {
    let server = Server::start(redirect_or_ok).await;
    let fetcher = fetcher(guest, vec![grant(&server.url)]).await;
    for status in [301, 302, 303, 307, 308] {
        let url = format!("{}/{status}?/end", server.url);
        for method in ["GET", "HEAD", "POST", "PUT", "DELETE"] {
            let answer = send(&fetcher, method, &url, json!({})).await;
            let last = server.received().pop().unwrap();
            let is_followed = matches!(method, "GET" | "HEAD") || matches!(status, 301 | 308);
            assert_eq!(answer[..3].parse(), Ok(if is_followed { 200 } else { status }), "{method} {status}");
            assert_eq!(
                (last.method.as_str(), &*last.body, last.uri == "/end"),
                (method, "sent", is_followed)
            );
        }
        let answer = send(&fetcher, "GET", &url, json!({ "weir-redirect": "manual" })).await;
        assert_eq!(answer[..3].parse(), Ok(status));
    }
    assert!(server.received().iter().all(|request| !request.headers.contains_key("weir-redirect")));
}

async fn no_redirect_is_followed_to_a_sign_in_page(guest: &str) {
    let server = Server::start(redirect_or_ok).await;
    let fetcher = fetcher(guest, vec![grant(&server.url)]).await;
    let cases = [
        ("GET", 302, "/login"),
        ("GET", 303, "/users/sign_in"),
        ("POST", 301, "/Account/Login.aspx"),
        ("POST", 308, "/sso/start"),
    ];
    for (method, status, page) in cases {
        let answer = send(&fetcher, method, &format!("{}/{status}?{page}", server.url), json!({})).await;
        assert_says(&answer, "Denied");
        assert_says(&answer, page);
    }
    assert_eq!(server.received().len(), cases.len());
    assert_eq!(post(&fetcher, &format!("{}/login/308?/v2/login", server.url)).await, "200 ok");
}

async fn a_client_cannot_follow_by_itself_what_would_lose_the_body(guest: &str) {
    let server = Server::start(redirect_or_ok).await;
    let fetcher = fetcher(guest, vec![grant(&server.url)]).await;
    let order = |method: &str, path: &str, mode: &str| {
        let url = format!("{}{path}", server.url);
        delivery(&json!({ "method": method, "url": url, "headers": { "weir-redirect": mode } }).to_string())
    };
    for (status, mode, method, target, expected) in [
        (302, "follow", "GET", "/end", "Denied"),
        (307, "follow", "POST", "/login", "Denied"),
        (307, "follow", "POST", "/end", "200 ok"),
        (303, "follow", "GET", "/end", "200 ok"),
        (302, "manual", "GET", "/end", "200 ok"),
    ] {
        let one_call = [order("POST", &format!("/{status}?{target}"), mode), order(method, target, mode)];
        assert_says(reason(&outcomes(&fetcher, &one_call).await[1]), expected);
        assert_eq!(reason(&outcomes(&fetcher, &one_call[1..]).await[0]), "200 ok");
    }
}

async fn a_long_error_page_does_not_hide_its_status(guest: &str) {
    let server = Server::start(|_| (StatusCode::BAD_GATEWAY, "x".repeat(MAX_RESPONSE_BYTES + 1))).await;
    let fetcher = fetcher(guest, vec![grant(&server.url)]).await;
    assert!(post(&fetcher, &server.url).await.starts_with("502 "));
}

async fn a_grants_headers_cannot_be_overridden_or_carried_to_another_grant(guest: &str) {
    let (first, second) = (Server::start(redirect_or_ok).await, Server::start(redirect_or_ok).await);
    let grants = vec![grant(&first.url), with_secret(&format!("{}/private", first.url)), grant(&second.url)];
    let fetcher = fetcher(guest, grants).await;
    send(&fetcher, "POST", &format!("{}/private", first.url), json!({ "x-api-key": "mine" })).await;
    let tour = format!("{}/private/308?/public/308?{}", first.url, second.url);
    assert_eq!(send(&fetcher, "POST", &tour, json!({ "authorization": "mine" })).await, "200 ok");

    let keys = |request: &Received| request.headers.get_all("x-api-key").iter().cloned().collect::<Vec<_>>();
    assert_eq!(
        first.received().iter().map(keys).collect::<Vec<_>>(),
        [vec!["secret"], vec!["secret"], vec![]]
    );
    let arrived = &second.received()[0].headers;
    assert!(!arrived.contains_key("x-api-key") && !arrived.contains_key("authorization"));
}

async fn a_response_past_the_limit_is_refused_with_or_without_a_length(guest: &str) {
    let server = Server::start(|request| match request.uri.path() {
        "/fits" => Body::from("x".repeat(MAX_RESPONSE_BYTES)),
        "/over" => Body::from("x".repeat(MAX_RESPONSE_BYTES + 1)),
        _ => Body::from_stream(futures_util::stream::repeat(Ok::<_, Infallible>("endless"))),
    })
    .await;
    let fetcher = fetcher(guest, vec![grant(&server.url)]).await;
    let too_large = if guest == "fetch" { "TooLarge" } else { "HttpResponseBodySize" };
    assert_says(post(&fetcher, &format!("{}/fits", server.url)).await, "200 xxx");
    assert_says(post(&fetcher, &format!("{}/over", server.url)).await, too_large);
    assert_says(post(&fetcher, &format!("{}/endless", server.url)).await, too_large);
}

#[test]
fn a_bad_grant_is_refused_without_showing_its_secret() {
    let header = |name: &str, value: &str| HttpGrant {
        headers: vec![(name.into(), value.into())],
        ..grant("http://127.0.0.1")
    };
    let cases = [
        (grant("ftp://127.0.0.1"), "must start with http"),
        (grant("http://user:secret@127.0.0.1"), "user or password"),
        (grant("http://127.0.0.1/?token=secret"), "query"),
        (header("authorization", "secret\n"), "line break"),
        (header("authorization: secret", ""), "header's name"),
        (HttpGrant { ca_pem: Some(b"secret".into()), ..grant("https://127.0.0.1") }, "its CA"),
        (HttpGrant { identity_pem: Some(b"secret".into()), ..grant("https://127.0.0.1") }, "client identity"),
    ];
    for (grant, cause) in cases {
        let error = Http::new(vec![grant], 1).err().unwrap().to_string();
        assert_says(&error, cause);
        assert!(!error.contains("secret"), "{error}");
    }
}

async fn a_call_makes_only_so_many_requests_for_each_message(guest: &str) {
    let server = Server::start(|_| "ok").await;
    let fetcher = fetcher(guest, vec![grant(&server.url)]).await;
    let after = |squander: usize| {
        json!({ "method": "POST", "url": server.url, "headers": {}, "squander": squander }).to_string()
    };
    assert_eq!(fetcher.call(&[delivery(&after(10_000))], None).await.unwrap_err(), Fault::Requests);
    assert!(server.received().is_empty());

    let batch = outcomes(&fetcher, &[delivery(&after(10_000)), delivery(&after(0))]).await;
    assert_eq!(Vec::from_iter(batch.iter().map(reason)), ["200 ok"; 2]);
}

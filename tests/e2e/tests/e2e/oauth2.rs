//! A grant's OAuth2 token and its proxy.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, Request, Switch, eventually, throughout};

use crate::{
    operator::Operator,
    scene::{A_WHILE, Scene, numbered},
};

/// Its tokens are numbered from 0.
fn provider(life_seconds: u32) -> Receiver {
    Receiver::start(move |request| token(request, life_seconds).after(Duration::from_millis(100)))
}

fn token(request: &Request, life_seconds: u32) -> Reply {
    Reply::ok().with_body(
        json!({ "access_token": format!("hush-token-{}", request.earlier), "expires_in": life_seconds })
            .to_string(),
    )
}

fn token_number(request: &Request) -> usize {
    request.headers["authorization"]
        .to_str()
        .unwrap()
        .strip_prefix("Bearer hush-token-")
        .unwrap()
        .parse()
        .unwrap()
}

fn granted(scene: &Scene, provider: &Receiver) -> Value {
    let oauth2 = json!({
        "token_url": provider.url(), "client_id": "weir", "client_secret": "a:b c", "scopes": ["read", "write"],
        "parameters": { "audience": "shop" },
    });
    json!({ "allow": { "http": [{ "url": scene.receiver.url(), "oauth2": oauth2 }] } })
}

#[test]
fn many_calls_share_one_fetch_and_one_more_after_a_401_which_costs_no_attempt() {
    let (provider, least_valid) = (provider(3600), Arc::new(AtomicUsize::new(0)));
    let valid = least_valid.clone();
    let check = move |request: &Request| {
        Reply::status(if token_number(request) >= valid.load(Ordering::SeqCst) { 200 } else { 401 })
    };
    let scene = Scene::new(1, Receiver::start(check));
    scene.send(numbered(0..200, 200));
    let host = Host::start(&scene.config(granted(&scene, &provider)));
    scene.await_accepted(200);
    let [asked] = &provider.requests()[..] else { panic!("{:?}", provider.requests()) };
    assert_eq!(asked.body, "grant_type=client_credentials&scope=read+write&audience=shop");
    assert_eq!(asked.headers["authorization"], "Basic d2VpcjphJTNBYitj", "weir:a%3Ab+c");

    least_valid.store(1, Ordering::SeqCst);
    scene.send(numbered(200..400, 200));
    eventually("all are done", || host.counter("done") == 400);
    assert_eq!((provider.requests().len(), host.counter("failures")), (2, 0));
}

#[test]
fn a_token_is_renewed_before_it_expires_while_calls_go_on_with_the_old_one() {
    let gate = Switch::default();
    let held = gate.clone();
    let provider =
        Receiver::start(move |it| if it.earlier == 0 { token(it, 12) } else { token(it, 3600).once(&held) });
    let scene = Scene::new(1, Receiver::accepting());
    scene.send(numbered(0..100_000, 10));
    let _host =
        Host::start(&scene.config(granted(&scene, &provider)).pipeline("orders", json!({ "rate": 20 })));
    eventually("the renewal has begun", || provider.requests().len() == 2);
    let began = provider.requests()[1].arrived;
    eventually("calls go on", || scene.receiver.requests().last().is_some_and(|it| it.arrived > began));
    gate.turn_on();
    eventually("the new token is used", || {
        scene.receiver.requests().last().is_some_and(|it| token_number(it) == 1)
    });
    assert_eq!(provider.requests().len(), 2);
}

#[test]
fn a_provider_that_refuses_is_an_outage_and_no_secret_is_shown() {
    let is_back = Switch::default();
    let back = is_back.clone();
    let refusal =
        Reply::status(400).with_body(r#"{"error": "invalid_client", "error_description": "a:b c"}"#);
    let provider =
        Receiver::start(move |request| if back.is_on() { token(request, 3600) } else { refusal.clone() });
    let echo =
        |request: &Request| Reply::status(422).with_body(format!("{:?}", request.headers["authorization"]));
    let scene =
        Scene::new(1, Receiver::start(move |it| if it.body == "echo" { echo(it) } else { Reply::ok() }));
    scene.send(numbered(0..50, 50));
    let config =
        scene.config(granted(&scene, &provider)).pipeline("orders", json!({ "retry": { "patience": "1s" } }));
    let host = Host::start(&config);
    host.await_warning(&["OAuth2", "400 (invalid_client)"]);
    throughout(2 * A_WHILE, "nothing is sent or given up", || {
        scene.receiver.requests().is_empty() && scene.dead_letter_count() == 0
    });
    assert!(provider.requests().len() < 10, "{} requests", provider.requests().len());

    is_back.turn_on();
    scene.await_accepted(50);
    scene.send([Record::new("echo"), Record::new("50")]);
    let reason = scene.await_dead_letters(1)[0].header("weir-reason");
    assert!(reason.contains("Bearer ****"), "{reason}");
    assert!(!host.log().contains("hush") && !host.log().contains("a:b c"));
}

#[test]
fn requests_and_tokens_go_through_the_proxy_and_its_refusal_is_an_outage() {
    let accepts = Switch::default();
    let accepting = accepts.clone();
    let proxy = Receiver::start(move |request| match &*request.path {
        "/token" => token(request, 3600),
        _ => Reply::status(if accepting.is_on() { 200 } else { 407 }),
    });
    let scene = Scene::new(1, Receiver::accepting());
    let oauth2 = json!({ "token_url": format!("{}/token", scene.receiver.url()), "client_id": "weir", "client_secret": "s" });
    let grant = json!({ "url": scene.receiver.url(), "oauth2": oauth2, "proxy": proxy.url().replace("//", "//user:pass@") });
    scene.send(numbered(0..200, 200));
    let _host =
        Host::start(&scene.config(json!({ "allow": { "http": [grant] }, "retry": { "patience": "1s" } })));
    eventually("the proxy has refused", || proxy.refused_count() > 0);
    throughout(A_WHILE, "there is no dead letter", || scene.dead_letter_count() == 0);
    accepts.turn_on();
    scene.group.await_no_lag();
    assert_eq!(
        (proxy.accepted_count(), scene.receiver.requests().len(), scene.dead_letter_count()),
        (201, 0, 0)
    );
    assert!(
        proxy.requests().iter().all(|request| request.headers["proxy-authorization"] == "Basic dXNlcjpwYXNz")
    );
}

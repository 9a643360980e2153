//! A file that cannot run gets one error that says why.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::json;
use tokio::net::TcpSocket;
use weir_sandbox::{
    Digest, Fault, Handler, InitError, LoadError, MAX_PLUGIN_BYTES, PluginOptions, Policy, Sandbox,
};

use crate::support::*;

async fn load_error(bytes: &[u8]) -> LoadError {
    match SANDBOX.compile(bytes.into()).await {
        Ok(compiled) => Handler::load(&SANDBOX, &compiled, options(json!({}))).await.err().unwrap(),
        Err(error) => error,
    }
}

/// A valid component with one name changed to another of the same length.
fn renamed(plugin: &str, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = plugin_bytes(plugin);
    while let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
        bytes[at..at + to.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

#[tokio::test]
async fn files_that_are_no_component_are_told_apart() {
    assert!(matches!(load_error(b"").await, LoadError::NotWasm));
    assert!(matches!(load_error(b"#!/bin/sh").await, LoadError::NotWasm));
    assert!(matches!(load_error(b"\0asm\x01\0\0\0").await, LoadError::CoreModule));
    assert!(matches!(load_error(&plugin_bytes("webhook")[..5000]).await, LoadError::Invalid(_)));
    assert!(matches!(load_error(&vec![0; MAX_PLUGIN_BYTES + 1]).await, LoadError::TooLarge(_)));
}

#[tokio::test]
async fn the_wrong_world_is_named() {
    assert_says(load_error(b"\0asm\x0d\0\x01\0").await, "does not export `init` and `handle`");
    assert_says(load_error(&plugin_bytes("shed-late")).await, "not a handler: it is a policy");
    let handler_as_policy = Policy::load(&SANDBOX, &compiled("validate").await, options(json!({}))).await;
    assert_says(handler_as_policy.err().unwrap(), "not a policy: it is a handler");
    let other_record = load_error(&renamed("validate", "timestamp-ms", "timestamp-us")).await;
    assert!(matches!(other_record, LoadError::WrongWorld { .. }), "{other_record}");
}

#[tokio::test]
async fn an_import_that_weir_lacks_is_named() {
    let error = load_error(&renamed("fetch", "weir:worker/http", "weir:worker/smtp")).await;
    assert!(matches!(error, LoadError::Import { .. }), "{error}");
    assert_says(error, "weir:worker/smtp");
}

#[tokio::test]
async fn init_may_refuse_its_settings() {
    let refusal = async |settings| try_load("webhook", options(settings)).await.err().unwrap().to_string();
    assert_eq!(refusal(json!({})).await, "the plugin refused its settings: missing field `url`");
    assert_says(refusal(json!({ "url": "127.0.0.1" })).await, "url: a url must start with http://");
    assert_eq!(
        refusal(json!({ "url": 1234 })).await,
        "the plugin refused its settings: url: expected a string"
    );
}

#[tokio::test]
async fn init_that_hangs_or_traps_fails_the_load() {
    for hang in ["loop", "sleep"] {
        let options =
            PluginOptions { timeout: Duration::from_millis(200), ..options(json!({ "init": hang })) };
        assert!(matches!(
            try_load("misbehave", options).await,
            Err(LoadError::Init(InitError { cause: Fault::Timeout(_), .. }))
        ));
    }
    let panicked = try_load("misbehave", options(json!({ "init": "panic" }))).await;
    assert_says(panicked.err().unwrap(), "asked to panic");
    let cramped = try_load("misbehave", PluginOptions { memory_bytes: 1024, ..options(json!({})) }).await;
    assert!(matches!(cramped, Err(LoadError::Init(InitError { cause: Fault::Memory { .. }, .. }))));
}

async fn init_error_needing(url: &str, granted: &str) -> LoadError {
    let options = with_http(json!({ "needs": url }), vec![grant(granted)]);
    try_load("fetch", PluginOptions { timeout: Duration::from_secs(2), ..options }).await.err().unwrap()
}

#[tokio::test]
async fn init_fails_for_the_time_being_while_its_service_is_out_of_reach_or_silent() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    assert!(init_error_needing(&url, &url).await.is_temporary());
    let _silent = socket.listen(1).unwrap();
    assert!(init_error_needing(&url, &url).await.is_temporary());
}

#[tokio::test]
async fn init_fails_for_good_on_wrong_settings_grants_and_rights() {
    let server = Server::start(|request| request.uri.path()[1..].parse::<StatusCode>().unwrap()).await;
    let url = |status| format!("{}/{status}", server.url);
    for (status, is_temporary) in [(503, true), (429, true), (401, false), (404, false), (204, false)] {
        assert_eq!(
            init_error_needing(&url(status), &server.url).await.is_temporary(),
            is_temporary,
            "{status}"
        );
    }
    assert!(!init_error_needing(&url(503), &url(200)).await.is_temporary());
    assert!(!try_load("webhook", options(json!({}))).await.err().unwrap().is_temporary());
    for wrong in ["panic", "sleep"] {
        let options =
            PluginOptions { timeout: Duration::from_millis(200), ..options(json!({ "init": wrong })) };
        assert!(!try_load("misbehave", options).await.err().unwrap().is_temporary());
    }
}

#[tokio::test]
async fn compiled_code_is_cached_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = plugin_bytes("wait");
    let compiled = Sandbox::new(Some(folder.path())).unwrap().compile(bytes.clone().into()).await.unwrap();
    assert_eq!(compiled.digest(), Digest::of(&bytes));
    assert!(folder.path().join("modules").read_dir().unwrap().next().is_some());

    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(Sandbox::new(Some(file.path())), Err(LoadError::Cache { .. })));
}

#[test]
fn a_digest_is_sha256_in_hexadecimal() {
    let text = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(Digest::of(b"abc").to_string(), text);
    assert_eq!(text.parse::<Digest>().unwrap(), Digest::of(b"abc"));
    assert!(text[2..].parse::<Digest>().is_err());
}

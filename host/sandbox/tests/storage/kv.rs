use std::{iter::repeat_n, sync::Arc, time::Duration};

use serde_json::{Value as Json, json};
use weir_sandbox::{Fault, Grants};
use weir_sql::Database;
use weir_store::{Location, Store};

use crate::rig::{CREDIT, Plugin, Server, begin};

async fn probe_on(store: &Store, pipeline: &str) -> Plugin {
    Plugin::load("storage-probe", json!({}), Grants { kv: Some(store.kv(pipeline)), ..Grants::default() })
        .await
}

#[tokio::test]
async fn a_plugin_keeps_values_for_its_own_pipeline_within_limits() {
    let (dir, server) = (tempfile::tempdir().unwrap(), Server::postgres());
    for location in [Location::Sqlite(dir.path().into()), Location::Postgres(server.grant().url)] {
        let store = Store::open(&location).await.unwrap();
        let (own, other) = (probe_on(&store, "a").await, probe_on(&store, "b").await);
        own.ask(json!({ "set": ["kept", "1", null] }), None).await;
        assert_eq!(own.ask(json!({ "set": ["brief", "2", 1] }), None).await, Json::Null);
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(own.ask(json!({ "get": "kept" }), None).await, "1");
        assert_eq!(own.ask(json!({ "get": "brief" }), None).await, Json::Null);
        assert_eq!(other.ask(json!({ "get": "kept" }), None).await, Json::Null);
        own.ask(json!({ "delete": "kept" }), None).await;
        assert_eq!(own.ask(json!({ "get": "kept" }), None).await, Json::Null);
        assert_eq!(own.ask(json!({ "get": "k".repeat(513) }), None).await["error"], "limit");
    }
}

#[tokio::test]
async fn kv_and_sql_share_a_count_of_requests_and_a_call_past_it_fails() {
    let (dir, server) = (tempfile::tempdir().unwrap(), Server::postgres());
    let store = Store::open(&Location::Sqlite(dir.path().into())).await.unwrap();
    let database = Arc::new(Database::new(server.grant()).unwrap());
    let grants = Grants { kv: Some(store.kv("a")), sql: Some(database.clone()), ..Grants::default() };
    let probe = Plugin::load("storage-probe", json!({}), grants).await;

    let (get, credit) = (json!({ "get": "k" }), json!({ "execute": [CREDIT, []] }));
    let credit_after =
        |gets| Json::from_iter(repeat_n(get.clone(), gets).chain([credit.clone()])).to_string();
    let transaction = begin(&database, 1).await;
    assert!(probe.try_handle(&credit_after(9_999), Some(&transaction)).await.is_ok());
    assert_eq!(transaction.commit().await, Ok(()));

    let transaction = begin(&database, 2).await;
    assert_eq!(probe.try_handle(&credit_after(10_000), Some(&transaction)).await, Err(Fault::Requests));
    assert!(transaction.commit().await.is_err());
    assert_eq!(server.total(), 1);
}

#[tokio::test]
async fn a_store_that_is_down_is_unavailable() {
    let mut server = Server::postgres();
    let probe = probe_on(&Store::open(&Location::Postgres(server.grant().url)).await.unwrap(), "a").await;
    server.stop();
    assert_eq!(probe.ask(json!({ "get": "k" }), None).await["error"], "unavailable");
}

#[tokio::test]
async fn without_grants_kv_and_sql_are_denied() {
    let probe = Plugin::load("storage-probe", json!({}), Grants::default()).await;
    assert_eq!(probe.ask(json!({ "get": "k" }), None).await["error"], "denied");
    assert_eq!(probe.read("SELECT 1").await["error"], "denied");
}

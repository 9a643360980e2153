//! SQL and kv in the async handler of each language: see `tests/conformance`.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value as Json, json};
use weir_core::{Header, Message, Outcome};
use weir_sandbox::{Fault, Grants};
use weir_sql::{Database, Transaction};
use weir_store::{Location, Store};

use crate::rig::{CREDIT, Plugin, Server, begin, message};

const TYPED: &str = "CREATE TABLE typed (a bool, b bigint, c float8, d numeric, e text, f bytea, \
                     g timestamptz, h uuid, i jsonb, j date, k int)";

fn asking(case: &str, payload: &str) -> Message {
    let mut message = message(payload);
    message.record.headers = vec![Header { name: b"do"[..].into(), value: Some(case.as_bytes().into()) }];
    message
}

async fn run(plugin: &Plugin, case: &str, payload: &str, transaction: Option<&Transaction>) -> Outcome {
    plugin.deliver(asking(case, payload), transaction).await.unwrap()
}

#[track_caller]
fn answer(outcome: Outcome) -> Json {
    let Outcome::Done(records) = outcome else { panic!("{outcome:?}") };
    serde_json::from_slice(records[0].payload.as_deref().unwrap()).unwrap()
}

async fn sql_and_kv_can_be_awaited(name: &str) {
    let (dir, server) = (tempfile::tempdir().unwrap(), Server::postgres());
    server.sql(TYPED);
    let store = Store::open(&Location::Sqlite(dir.path().into())).await.unwrap();
    let database = Arc::new(Database::new(server.grant()).unwrap());
    let grants = Grants { kv: Some(store.kv("a")), sql: Some(database.clone()), ..Grants::default() };
    let plugin = Plugin::load(name, json!({ "answers": "answers" }), grants).await;

    assert_eq!(answer(run(&plugin, "kv", "välue", None).await), json!([null, "välue", null]));
    assert_eq!(answer(run(&plugin, "kv-at-once", "", None).await), json!(["1", "2", null]));

    let transaction = begin(&database, 1).await;
    assert_eq!(answer(run(&plugin, "sql-types", "", Some(&transaction)).await), json!(["postgres", 1]));
    assert_eq!(transaction.commit().await, Ok(()));
    assert_eq!(
        server.sql("SELECT count(*), count(DISTINCT typed::text) FROM typed WHERE e = 'it''s 🌊'"),
        "2\t1"
    );

    // Two calls share the instance. Each one's statements keep their order and its own transaction.
    let (kept, refused) = (begin(&database, 2).await, begin(&database, 3).await);
    let statements = [3, 4].map(|id| {
        format!(
            "INSERT INTO accounts VALUES ({id}, {id})\n\
             UPDATE accounts SET balance = balance * 10 WHERE id > 2\n\
             DELETE FROM accounts WHERE balance = {id}"
        )
    });
    let calls = statements.iter().zip([&kept, &refused]);
    for outcome in join_all(calls.map(|(lines, own)| run(&plugin, "sql-at-once", lines, Some(own)))).await {
        assert_eq!(answer(outcome), json!([1, 1, 0]));
    }
    let twin = run(&plugin, "sql", "INSERT INTO accounts VALUES (1, 0)", Some(&refused)).await;
    assert!(matches!(twin, Outcome::Reject { .. }), "{twin:?}");
    drop(refused);
    assert_eq!(kept.commit().await, Ok(()));
    assert_eq!(server.total(), 30);
}

#[tokio::test]
async fn sql_and_kv_can_be_awaited_in_rust() {
    sql_and_kv_can_be_awaited("conformance-async").await;
}

#[tokio::test]
async fn sql_and_kv_can_be_awaited_in_python() {
    sql_and_kv_can_be_awaited("conformance-async-python").await;
}

#[tokio::test]
async fn sql_and_kv_can_be_awaited_in_javascript() {
    sql_and_kv_can_be_awaited("conformance-async-js").await;
}

/// The first call leaves its write in a queue, and the second runs both.
async fn a_queued_statement_stays_in_its_messages_transaction(name: &str) {
    let server = Server::postgres();
    let database = Arc::new(Database::new(server.grant()).unwrap());
    let grants = Grants { sql: Some(database.clone()), ..Grants::default() };
    let plugin = Plugin::load_once(name, json!({ "answers": "answers" }), grants).await;

    let (kept, dropped) = (begin(&database, 1).await, begin(&database, 2).await);
    let (first, second) = tokio::join!(
        run(&plugin, "sql-queued", "INSERT INTO accounts VALUES (3, 1)", Some(&kept)),
        run(&plugin, "sql-queued", "INSERT INTO accounts VALUES (4, 10)", Some(&dropped)),
    );
    assert_eq!([first, second].map(answer), [1, 1]);
    dropped.rollback().await;
    assert_eq!(kept.commit().await, Ok(()));
    assert_eq!(server.total(), 1);
}

#[tokio::test]
async fn a_queued_statement_stays_in_its_messages_transaction_in_rust() {
    a_queued_statement_stays_in_its_messages_transaction("conformance-async").await;
}

#[tokio::test]
async fn a_queued_statement_stays_in_its_messages_transaction_in_python() {
    a_queued_statement_stays_in_its_messages_transaction("conformance-async-python").await;
}

#[tokio::test]
async fn a_queued_statement_stays_in_its_messages_transaction_in_javascript() {
    a_queued_statement_stays_in_its_messages_transaction("conformance-async-js").await;
}

#[tokio::test]
async fn a_blocking_statement_runs_only_in_an_instance_that_calls_have_not_shared() {
    let server = Server::postgres();
    let database = Arc::new(Database::new(server.grant()).unwrap());
    let grants = Grants { sql: Some(database.clone()), ..Grants::default() };
    let plugin = Plugin::load_once("conformance-async-js", json!({ "answers": "answers" }), grants).await;

    let (waiting, blocking) = (begin(&database, 1).await, begin(&database, 2).await);
    let (first, second) = tokio::join!(
        plugin.deliver(asking("sql-queued", CREDIT), Some(&waiting)),
        plugin.deliver(asking("sql-blocking", CREDIT), Some(&blocking)),
    );
    assert_eq!((first, second), (Err(Fault::Interrupted), Err(Fault::Interrupted)));

    tokio::join!(
        run(&plugin, "sql-queued", "SELECT 1", Some(&waiting)),
        run(&plugin, "sql-queued", "SELECT 1", Some(&waiting))
    );
    let after_others = plugin.deliver(asking("sql-blocking", CREDIT), Some(&blocking)).await;
    assert_eq!(after_others, Err(Fault::Interrupted));
    assert_eq!(answer(run(&plugin, "sql-blocking", CREDIT, Some(&blocking)).await), json!(1));
    assert_eq!(blocking.commit().await, Ok(()));
    assert_eq!(server.total(), 1);
}

async fn a_statement_that_is_not_awaited_stops_the_commit(name: &str) {
    let (server, settings) = (Server::postgres(), json!({ "answers": "answers" }));
    let (database, plugin) = Plugin::on(Database::new(server.grant()).unwrap(), name, settings).await;

    let forgotten = begin(&database, 1).await;
    assert_eq!(run(&plugin, "sql-forget", CREDIT, Some(&forgotten)).await, Outcome::Done(Vec::new()));
    assert!(forgotten.commit().await.is_err());

    // The id is still new, and the instance still works.
    let awaited = begin(&database, 1).await;
    assert_eq!(answer(run(&plugin, "sql", CREDIT, Some(&awaited)).await), json!(1));
    assert_eq!(awaited.commit().await, Ok(()));
    assert_eq!(server.total(), 1);
}

#[tokio::test]
async fn a_statement_that_is_not_awaited_stops_the_commit_in_python() {
    a_statement_that_is_not_awaited_stops_the_commit("conformance-async-python").await;
}

#[tokio::test]
async fn a_statement_that_is_not_awaited_stops_the_commit_in_javascript() {
    a_statement_that_is_not_awaited_stops_the_commit("conformance-async-js").await;
}

//! PgBouncer in transaction mode, where each transaction may get another session.

use serde_json::json;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::{
    rig::{Server, begin},
    sessions::LITTER,
};

on_servers!([pgbouncer]: [
    the_poolers_other_clients_find_their_sessions_untouched,
    types_of_the_users_own_work_in_every_session,
]);

/// What two clients see that hold both of the pooler's sessions.
async fn seen_by_others(server: &Server) -> Vec<String> {
    let state = "
        BEGIN;
        SELECT concat_ws(' ', current_user, nullif(current_setting('app.tenant', true), ''), to_regclass('scratch'),
            (SELECT string_agg(name || '=' || setting, ',') FROM pg_settings WHERE setting <> reset_val),
            (SELECT count(*) FROM pg_prepared_statements),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))";
    let (mut clients, mut seen) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        let (client, socket) = tokio_postgres::connect(&server.grant().url, NoTls).await.unwrap();
        tokio::spawn(socket);
        for message in client.simple_query(state).await.unwrap() {
            if let SimpleQueryMessage::Row(row) = message {
                seen.push(row.get(0).unwrap().to_owned());
            }
        }
        clients.push(client);
    }
    for client in clients {
        client.batch_execute("COMMIT").await.unwrap();
    }
    seen
}

async fn the_poolers_other_clients_find_their_sessions_untouched(server: Server) {
    server.sql("CREATE TYPE mood AS ENUM ('calm')");
    let before = seen_by_others(&server).await;
    let (database, probe) = server.probe().await;
    for (number, last) in (1..).zip(["SELECT 1", "SELECT 1 / 0", "SELECT 1"]) {
        let transaction = begin(&database, number).await;
        for statement in ["SELECT 'calm'::mood"].iter().chain(&LITTER) {
            assert!(probe.query(statement, &transaction).await["rows"].is_array(), "{statement}");
        }
        probe.query(last, &transaction).await;
        assert_eq!(transaction.commit().await.is_ok(), last == "SELECT 1");
        assert_eq!(seen_by_others(&server).await, before);
    }
}

async fn types_of_the_users_own_work_in_every_session(server: Server) {
    let (database, probe) = server.probe().await;
    seen_by_others(&server).await;
    for number in 0..6 {
        server
            .sql(&format!("CREATE TYPE mood{number} AS ENUM ('calm'); CREATE DOMAIN data{number} AS bytea"));
        let statement = format!("SELECT $1::mood{number}, $2::data{number}");
        let row = json!([{ "text": "calm" }, { "bytes": [0, b'\\'] }]);
        let transaction = begin(&database, number).await;
        let answer = probe.ask(json!({ "query": [statement, row] }), Some(&transaction)).await;
        assert_eq!(answer["rows"], json!([row]), "{answer}");
        transaction.commit().await.unwrap();
    }
}

//! A transaction under an async handler that does not wait for its statements.

use serde_json::json;
use weir_core::Outcome;
use weir_sql::Database;

use crate::rig::{Plugin, Server, begin};

#[tokio::test]
async fn a_transaction_with_an_unanswered_statement_never_commits() {
    let server = Server::postgres();
    let (database, plugin) = Plugin::on(Database::new(server.grant()).unwrap(), "bad-steps", json!({})).await;
    for (id, wrong) in [(1, "leave-statement"), (2, "abandon-statement")] {
        let transaction = begin(&database, id).await;
        assert_eq!(plugin.handle(wrong, Some(&transaction)).await, Outcome::Done(Vec::new()));
        assert!(transaction.commit().await.is_err(), "{wrong}");
    }
    assert_eq!(server.total(), 0);
}

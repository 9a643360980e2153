//! Whether a plugin whose `init` needs the database is worth loading again.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use weir_sandbox::{Grants, LoadError};
use weir_sql::Database;

use crate::rig::{Plugin, Server};

async fn init_error(server: &Server, query: &str) -> Option<LoadError> {
    let grants = Grants { sql: Some(Arc::new(Database::new(server.grant()).unwrap())), ..Grants::default() };
    let settings = json!({ "init": [{ "query": [query, []] }] });
    Plugin::try_load("storage-probe", settings, grants, Duration::from_secs(2)).await.err()
}

#[tokio::test]
async fn init_fails_for_the_time_being_only_while_the_database_is_down_or_silent() {
    let mut server = Server::postgres();
    assert!(init_error(&server, "SELECT 1").await.is_none());
    for wrong in ["SELECT FROM WHERE", "DELETE FROM accounts"] {
        assert!(!init_error(&server, wrong).await.unwrap().is_temporary(), "{wrong}");
    }
    assert!(init_error(&server, "SELECT pg_sleep(20)").await.unwrap().is_temporary());
    server.stop();
    assert!(init_error(&server, "SELECT 1").await.unwrap().is_temporary());
}

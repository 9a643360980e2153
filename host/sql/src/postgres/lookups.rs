//! The client library's statements for looking up enums, domains and other types of the user's own.
//!
//! It prepares them by name when it first meets such a type, and expects them to stay. Behind a
//! pooler they would stay with another client, so each transaction prepares and deallocates them.

use std::collections::HashSet;

use tokio_postgres::{
    Client, Statement,
    types::{Oid, Type},
};

use crate::SqlError;

/// A pooler that tracks prepared statements gives them other names, and looks after them itself.
const PREPARED_IN_THIS_TRANSACTION: &str = "
    SELECT name, statement FROM pg_catalog.pg_prepared_statements
    WHERE NOT from_sql AND prepare_time >= now() AND name ~ '^s[0-9]+$' AND statement <> $1";

#[derive(Default)]
pub(super) struct Lookups {
    known_types: HashSet<Oid>,
    /// By name. The library has three.
    statements: Vec<(String, String)>,
}

impl Lookups {
    /// Takes over what the library has prepared in order to describe `prepared`.
    pub async fn adopt(&mut self, client: &Client, prepared: &Statement, text: &str) -> Result<(), SqlError> {
        let types = prepared.params().iter().chain(prepared.columns().iter().map(|column| column.type_()));
        let known = self.known_types.len();
        self.known_types.extend(types.map(Type::oid).filter(|oid| Type::from_oid(*oid).is_none()));
        if self.known_types.len() == known {
            return Ok(());
        }
        for row in client.query_typed(PREPARED_IN_THIS_TRANSACTION, &[(&text, Type::TEXT)]).await? {
            let statement = (row.try_get(0)?, row.try_get(1)?);
            if !self.statements.contains(&statement) {
                self.statements.push(statement);
            }
        }
        Ok(())
    }

    pub fn prepare(&self) -> String {
        self.statements.iter().map(|(name, text)| format!("PREPARE {name} AS {text};")).collect()
    }

    pub fn deallocate(&self) -> String {
        self.statements.iter().map(|(name, _)| format!("DEALLOCATE {name};")).collect()
    }
}

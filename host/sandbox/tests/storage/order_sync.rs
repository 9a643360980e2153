//! The sample `order-sync`, on the tables that the manual gives.

use serde_json::json;
use weir_engine::{Message, Offset, Outcome};
use weir_sandbox::Database;

use crate::rig::{Plugin, Server, begin, message};

on_servers!([postgres, mariadb, mysql]: [
    it_upserts_orders_and_rejects_what_cannot_be_stored,
    an_upgraded_table_keeps_ids_apart_and_takes_only_newer_orders,
]);

/// The block of SQL in the manual that begins with this comment.
fn documented(comment: &str) -> &'static str {
    let manual = include_str!("../../../../docs/sql.md");
    let (_, block) = manual.split_once(&format!("-- {comment}\n")).unwrap();
    block.split_once(';').unwrap().0
}

async fn it_upserts_orders_and_rejects_what_cannot_be_stored(server: Server) {
    server.sql(documented(server.pick("PostgreSQL", "MySQL and MariaDB")));
    let (database, plugin) =
        Plugin::on(Database::new(server.grant()).unwrap(), "order-sync", json!({})).await;
    for (number, (payload, is_valid)) in (1..).zip([
        (r#"{"id": 7, "customer": "Ada", "amount": "1.50", "currency": "USD"}"#, true),
        (r#"{"id": "7", "customer": "O'Neil", "amount": 9007199254740993.01, "currency": "EUR"}"#, true),
        (r#"{"id": 8, "customer": "Ada", "amount": 1, "currency": "too long"}"#, false),
        (r#"{"id": 8, "customer": "Ada", "amount": "NaN", "currency": "USD"}"#, false),
        (r#"{"id": 8, "customer": "Ada", "amount": 1e30, "currency": "USD"}"#, false),
        (r#"{"id": 8}"#, false),
    ]) {
        let transaction = begin(&database, number).await;
        match plugin.handle(payload, Some(&transaction)).await {
            Outcome::Done(_) if is_valid => transaction.commit().await.unwrap(),
            Outcome::Reject { .. } if !is_valid => transaction.rollback().await,
            outcome => panic!("{payload}: {outcome:?}"),
        }
    }
    let rows = server.sql("SELECT id, customer, amount, currency FROM orders");
    assert_eq!(rows, "7\tO'Neil\t9007199254740993.01\tEUR");
}

async fn an_upgraded_table_keeps_ids_apart_and_takes_only_newer_orders(server: Server) {
    server.sql(
        "CREATE TABLE orders (id varchar(64) PRIMARY KEY, customer varchar(255) NOT NULL,
                              amount decimal(18, 2) NOT NULL, currency char(3) NOT NULL);
         INSERT INTO orders VALUES ('aB3', 'from before', 1, 'EUR')",
    );
    server.sql(documented(server.pick("Upgrade on PostgreSQL", "Upgrade on MySQL and MariaDB")));
    let (database, plugin) =
        Plugin::on(Database::new(server.grant()).unwrap(), "order-sync", json!({})).await;
    let mut latest = "";
    for (number, (what, id, (partition, offset), timestamp_ms, is_newer)) in (1..).zip([
        ("the first", "aB3", (0, 10), 1000, true),
        ("another order", "Ab3", (0, 11), 1000, false),
        ("an old dead letter", "aB3", (0, 9), 999, false),
        ("one of the same millisecond", "aB3", (0, 8), 1000, false),
        ("from a slow clock", "aB3", (0, 12), 900, true),
        ("from a new partition", "aB3", (1, 5), 2000, true),
        ("an old letter of the old partition", "aB3", (0, 13), 1500, false),
        ("from a topic that was made again", "aB3", (1, 0), 3000, true),
    ]) {
        let order = json!({ "id": id, "customer": what, "amount": 1, "currency": "EUR" });
        let position = Some((partition, Offset(offset)));
        let message = Message { position, timestamp_ms, ..message(&order.to_string()) };
        let transaction = begin(&database, number).await;
        let outcome = plugin.deliver(message, Some(&transaction)).await.unwrap();
        assert!(matches!(outcome, Outcome::Done(_)), "{what}: {outcome:?}");
        transaction.commit().await.unwrap();
        latest = if is_newer { what } else { latest };
        assert_eq!(server.sql("SELECT customer FROM orders WHERE id = 'aB3'"), latest, "after {what}");
    }
    assert_eq!(server.sql("SELECT customer FROM orders WHERE id = 'Ab3'"), "another order");
}

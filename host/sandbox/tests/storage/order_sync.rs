//! The sample `order-sync`, on the tables that the manual gives.

use serde_json::json;
use weir_core::{Header, Message, Offset, Outcome};
use weir_sql::Database;

use self::Fate::{Rejected, Skipped, Written};
use crate::rig::{Plugin, Server, begin, message};

on_servers!([postgres, mariadb, mysql]: [
    it_upserts_orders_and_rejects_what_cannot_be_stored,
    an_upgraded_table_keeps_ids_apart_and_takes_only_newer_orders,
]);

/// What a message does to the order `aB3`.
#[derive(Clone, Copy)]
enum Fate {
    Written,
    Skipped,
    Rejected,
}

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
    let (mut latest, future) = ("", i64::MAX / 2);
    for (number, (what, id, is_copy, position, timestamp_ms, fate)) in (1..).zip([
        ("the first", "aB3", false, Some((0, 6)), 11_000, Written),
        ("another order", "Ab3", false, Some((0, 7)), 11_000, Skipped),
        ("an old letter", "aB3", true, Some((0, 4)), 9_000, Skipped),
        ("an old letter from a fast clock", "aB3", true, Some((0, 5)), 11_005, Skipped),
        ("one from a much faster clock", "aB3", true, Some((0, 5)), 19_000, Rejected),
        ("an old message after a crash", "aB3", false, Some((0, 5)), 11_005, Rejected),
        ("a newer letter", "aB3", true, Some((0, 8)), 10_995, Written),
        ("from a slow clock", "aB3", false, Some((0, 12)), 5_000, Written),
        ("from a new partition", "aB3", false, Some((1, 5)), 4_000, Written),
        ("an old letter of the old partition", "aB3", true, Some((0, 13)), 3_000, Skipped),
        ("from a topic that was made again", "aB3", false, Some((1, 0)), 30_000, Written),
        ("a letter of the topic before", "aB3", true, Some((1, 4)), 3_500, Rejected),
        ("without an offset", "aB3", false, None, 40_000, Written),
        ("without an offset, from a slow clock", "aB3", false, None, 35_000, Written),
        ("an old letter without an offset", "aB3", true, None, 38_000, Skipped),
        ("a letter of the same time", "aB3", true, None, 40_000, Rejected),
        ("a newer letter without an offset", "aB3", true, None, 41_000, Written),
        ("from the future", "aB3", false, None, future, Written),
        ("after the future", "aB3", false, None, 42_000, Written),
        ("a letter after the future", "aB3", true, None, 43_000, Rejected),
    ]) {
        let order = json!({ "id": id, "customer": what, "amount": 1, "currency": "EUR" });
        let position = position.map(|(partition, offset)| (partition, Offset(offset)));
        let mut message = Message { position, timestamp_ms, ..message(&order.to_string()) };
        if is_copy {
            message.record.headers = [Header::text("weir-id", &message.id.to_string())].into();
        }
        let transaction = begin(&database, number).await;
        match (plugin.deliver(message, Some(&transaction)).await.unwrap(), fate) {
            (Outcome::Done(_), Written | Skipped) => transaction.commit().await.unwrap(),
            (Outcome::Reject { .. }, Rejected) => transaction.rollback().await,
            (outcome, _) => panic!("{what}: {outcome:?}"),
        }
        latest = if matches!(fate, Written) { what } else { latest };
        assert_eq!(server.sql("SELECT customer FROM orders WHERE id = 'aB3'"), latest, "after {what}");
    }
    assert_eq!(server.sql("SELECT customer FROM orders WHERE id = 'Ab3'"), "another order");

    for (number, offset, is_copy, left) in [(100, 2, true, "2"), (101, 20, false, "1"), (102, 21, false, "1")]
    {
        let mut tombstone = Message { position: Some((0, Offset(offset))), ..message("") };
        (tombstone.record.key, tombstone.record.payload) = (Some(b"Ab3".as_slice().into()), None);
        tombstone.record.headers.extend(is_copy.then(|| Header::text("weir-id", "a copy")));
        let transaction = begin(&database, number).await;
        let outcome = plugin.deliver(tombstone, Some(&transaction)).await.unwrap();
        assert!(matches!(outcome, Outcome::Done(_)), "{outcome:?}");
        transaction.commit().await.unwrap();
        assert_eq!(server.sql("SELECT count(*) FROM orders"), left, "after the tombstone at {offset}");
    }
}

//! Upserts each order, `{"id", "customer", "amount", "currency"}`, into the table `orders` of the
//! database in `allow.sql`. Key the topic by order id, so that the latest version is written last.
//! A tombstone deletes the order that its key names.
//!
//! Each row names the message that it came from, so that an older one, such as a replayed dead
//! letter, changes nothing. On MySQL make `id` a `varbinary(256)`: text is compared without its case there.
//!
//! ```sql
//! CREATE TABLE orders (
//!     id varchar(64) PRIMARY KEY,
//!     customer varchar(255) NOT NULL,
//!     amount decimal(18, 2) NOT NULL,
//!     currency char(3) NOT NULL,
//!     source text,
//!     source_offset bigint,
//!     source_time bigint
//! );
//! ```

mod version;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_sdk::{
    Message, Outcome,
    sql::{self, Dialect, Value},
};

use self::version::{Resolution, Stored, Version};

struct Statements {
    /// Changes no row if the order exists.
    insert: &'static str,
    /// Gives the version, and the time now.
    lock: &'static str,
    update: &'static str,
    delete: &'static str,
}

const POSTGRES: Statements = Statements {
    insert: "INSERT INTO orders (customer, amount, currency, source, source_offset, source_time, id)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (id) DO NOTHING",
    lock: "SELECT source, source_offset, source_time, (extract(epoch FROM clock_timestamp()) * 1000)::bigint
           FROM orders WHERE id = $1 FOR UPDATE",
    update: "UPDATE orders
             SET customer = $1, amount = $2, currency = $3, source = $4, source_offset = $5, source_time = $6
             WHERE id = $7",
    delete: "DELETE FROM orders WHERE id = $1",
};

const MYSQL: Statements = Statements {
    insert: "INSERT INTO orders (customer, amount, currency, source, source_offset, source_time, id)
             VALUES (?, ?, ?, ?, ?, ?, ?) ON DUPLICATE KEY UPDATE id = id",
    lock: "SELECT source, source_offset, source_time, CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)
           FROM orders WHERE id = ? FOR UPDATE",
    update: "UPDATE orders
             SET customer = ?, amount = ?, currency = ?, source = ?, source_offset = ?, source_time = ?
             WHERE id = ?",
    delete: "DELETE FROM orders WHERE id = ?",
};

const UNKNOWN_ORDER: &str = "cannot tell whether this message or the stored order is newer; \
                             to apply it, set the row's source_time to NULL and replay it";

#[derive(Deserialize)]
struct Order<'a> {
    id: Name,
    customer: Name,
    /// As written, since a float would lose cents.
    #[serde(borrow)]
    amount: &'a RawValue,
    currency: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an id or customer must be a string or an integer")]
enum Name {
    Text(String),
    Number(i64),
}

impl From<Name> for Value {
    fn from(name: Name) -> Self {
        match name {
            Name::Text(text) => text.into(),
            Name::Number(number) => number.to_string().into(),
        }
    }
}

async fn sync(message: &Message) -> Outcome {
    let statements = if sql::granted_dialect() == Some(Dialect::Mysql) { &MYSQL } else { &POSTGRES };
    let changed = match message.payload {
        Some(_) => upsert(message, statements).await,
        None => delete(message, statements).await,
    };
    changed.unwrap_or_else(|error| error.outcome())
}

async fn upsert(message: &Message, statements: &Statements) -> Result<Outcome, sql::Error> {
    let order: Order = match message.json() {
        Ok(order) => order,
        Err(error) => return Ok(Outcome::reject(format_args!("the payload is not an order: {error}"))),
    };
    let amount = order.amount.get().trim_matches('"');
    if !amount.parse().is_ok_and(f64::is_finite) {
        return Ok(Outcome::reject("the amount is not a number"));
    }
    let id = [Value::from(order.id)];
    let fields = [order.customer.into(), Value::Decimal(amount.into()), order.currency.into()];
    let row =
        |stored: Option<&Stored>| [&fields[..], &Version::of(message).into_columns(stored), &id].concat();
    let transaction = sql::transaction(message);
    if transaction.execute(statements.insert, &row(None)).await? > 0 {
        return Ok(Outcome::done());
    }
    let Some(columns) = transaction.query(statements.lock, &id).await?.rows.pop() else {
        return Err(sql::Error::Conflict("the order was deleted meanwhile".into()));
    };
    let stored = Stored::from_columns(&columns);
    if_newer(message, stored.as_ref(), transaction.execute(statements.update, &row(stored.as_ref()))).await
}

async fn delete(message: &Message, statements: &Statements) -> Result<Outcome, sql::Error> {
    let Some(key) = message.key.as_deref().and_then(|key| std::str::from_utf8(key).ok()) else {
        return Ok(Outcome::reject("a tombstone needs the order's id as its key"));
    };
    let (transaction, id) = (sql::transaction(message), [Value::from(key)]);
    let Some(columns) = transaction.query(statements.lock, &id).await?.rows.pop() else {
        return Ok(Outcome::done());
    };
    if_newer(message, Stored::from_columns(&columns).as_ref(), transaction.execute(statements.delete, &id))
        .await
}

async fn if_newer(
    message: &Message,
    stored: Option<&Stored>,
    write: impl Future<Output = Result<u64, sql::Error>>,
) -> Result<Outcome, sql::Error> {
    // Only a copy has this header: a replay, or a message from a retry or deferral topic.
    let is_copy = message.header("weir-id").is_some();
    match stored.map_or(Resolution::Write, |stored| Version::of(message).against(stored, is_copy)) {
        Resolution::Write => write.await.map(|_| Outcome::done()),
        Resolution::OutOfDate => Ok(Outcome::done()),
        Resolution::Unknown => Ok(Outcome::reject(UNKNOWN_ORDER)),
    }
}

weir_sdk::async_handler!(sync);

#[cfg(test)]
mod tests {
    use weir_sdk::testing;

    use super::*;

    const ORDER: &str = r#"{"id": 7, "customer": "Ada", "amount": 19.90, "currency": "EUR"}"#;

    #[test]
    fn the_amount_reaches_the_database_as_written() {
        testing::sql::set_dialect(Dialect::Mysql);
        testing::sql::on_execute(|_| Ok(1));
        assert_eq!(testing::run(sync(&testing::message(ORDER))), Outcome::done());
        let statement = &testing::sql::statements()[0];
        assert_eq!((&*statement.text, &statement.params[1]), (MYSQL.insert, &Value::Decimal("19.90".into())));
    }

    #[test]
    fn an_order_that_the_database_refuses_is_rejected() {
        testing::sql::on_execute(|_| Err(sql::Error::Data("too long".into())));
        assert_eq!(testing::run(sync(&testing::message(ORDER))), Outcome::reject("too long"));
    }
}

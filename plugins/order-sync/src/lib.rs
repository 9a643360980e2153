//! Upserts each order, `{"id", "customer", "amount", "currency"}`, into the table `orders` of the
//! database in `allow.sql`. Key the topic by order id, so that the latest version is written last.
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

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_sdk::{
    Message, Outcome,
    sql::{self, Dialect, Value},
};

/// A later offset of the same partition is newer, whatever the producers' clocks say. A later time
/// is newer too, since offsets start again in another partition or in a topic that was made again.
const POSTGRES: &str = "
    INSERT INTO orders AS stored (id, customer, amount, currency, source, source_offset, source_time)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (id) DO UPDATE
    SET customer = $2, amount = $3, currency = $4, source = $5, source_offset = $6, source_time = $7
    WHERE stored.source_time IS NULL OR stored.source_time < $7
       OR (stored.source = $5 AND stored.source_offset < $6)
       OR (stored.source_time = $7 AND NOT (stored.source = $5 AND stored.source_offset > $6))";

/// MySQL's upsert has no WHERE, so there an order that exists takes a second statement.
const MYSQL_INSERT: &str = "
    INSERT INTO orders (id, customer, amount, currency, source, source_offset, source_time)
    VALUES (?, ?, ?, ?, ?, ?, ?)
    ON DUPLICATE KEY UPDATE id = id";

const MYSQL_UPDATE: &str = "
    UPDATE orders SET customer = ?, amount = ?, currency = ?, source = ?, source_offset = ?, source_time = ?
    WHERE id = ? AND (source_time IS NULL OR source_time < ?
       OR (source = ? AND source_offset < ?)
       OR (source_time = ? AND NOT (source = ? AND source_offset > ?)))";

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

fn upsert(message: &Message) -> Outcome {
    let order: Order = match message.json() {
        Ok(order) => order,
        Err(error) => return Outcome::reject(format_args!("the payload is not an order: {error}")),
    };
    let amount = order.amount.get().trim_matches('"');
    if !amount.parse().is_ok_and(f64::is_finite) {
        return Outcome::reject("the amount is not a number");
    }
    // Where the broker has no offsets, only the time tells.
    let (partition, offset) = message.position.map_or((0, 0), |at| (at.partition, at.offset));
    let row = [
        order.id.into(),
        order.customer.into(),
        Value::Decimal(amount.into()),
        order.currency.into(),
        format!("{}/{partition}", message.topic).into(),
        offset.into(),
        message.timestamp_ms.into(),
    ];
    write(&row).map_or_else(|error| error.outcome(), |()| Outcome::done())
}

fn write(row: &[Value; 7]) -> Result<(), sql::Error> {
    if sql::granted_dialect() != Some(Dialect::Mysql) {
        sql::execute(POSTGRES, row)?;
    } else if sql::execute(MYSQL_INSERT, row)? == 0 {
        let [id, changes @ ..] = row;
        let [.., source, offset, time] = row;
        let condition = [id, time, source, offset, time, source, offset].map(Value::clone);
        sql::execute(MYSQL_UPDATE, &[&changes[..], &condition].concat())?;
    }
    Ok(())
}

weir_sdk::handler!(upsert);

#[cfg(test)]
mod tests {
    use weir_sdk::testing;

    use super::*;

    const ORDER: &str = r#"{"id": 7, "customer": "Ada", "amount": 19.90, "currency": "EUR"}"#;

    #[test]
    fn the_amount_reaches_the_database_as_written() {
        testing::sql::set_dialect(Dialect::Mysql);
        testing::sql::on_execute(|_| Ok(1));
        assert_eq!(upsert(&testing::message(ORDER)), Outcome::done());
        let statement = &testing::sql::statements()[0];
        assert_eq!((&*statement.text, &statement.params[2]), (MYSQL_INSERT, &Value::Decimal("19.90".into())));
    }

    #[test]
    fn an_order_that_the_database_refuses_is_rejected() {
        testing::sql::on_execute(|_| Err(sql::Error::Data("too long".into())));
        assert_eq!(upsert(&testing::message(ORDER)), Outcome::reject("too long"));
    }
}

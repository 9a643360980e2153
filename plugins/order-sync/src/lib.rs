//! Upserts each order, `{"id", "customer", "amount", "currency"}`, into the table `orders` of the
//! database in `allow.sql`. Key the topic by order id, so that the latest version is written last.
//!
//! ```sql
//! CREATE TABLE orders (
//!     id varchar(64) PRIMARY KEY,
//!     customer varchar(255) NOT NULL,
//!     amount decimal(18, 2) NOT NULL,
//!     currency char(3) NOT NULL
//! );
//! ```

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_sdk::{
    Message, Outcome,
    sql::{self, Dialect, Value},
};

const POSTGRES: &str = "
    INSERT INTO orders (id, customer, amount, currency) VALUES ($1, $2, $3, $4)
    ON CONFLICT (id) DO UPDATE
    SET customer = excluded.customer, amount = excluded.amount, currency = excluded.currency";

const MYSQL: &str = "
    INSERT INTO orders (id, customer, amount, currency) VALUES (?, ?, ?, ?)
    ON DUPLICATE KEY UPDATE customer = VALUES(customer), amount = VALUES(amount), currency = VALUES(currency)";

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
    let statement = if sql::granted_dialect() == Some(Dialect::Mysql) { MYSQL } else { POSTGRES };
    let params =
        [order.id.into(), order.customer.into(), Value::Decimal(amount.into()), order.currency.into()];
    sql::execute(statement, &params).map_or_else(|error| error.outcome(), |_| Outcome::done())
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
        assert_eq!((&*statement.text, &statement.params[2]), (MYSQL, &Value::Decimal("19.90".into())));
    }

    #[test]
    fn an_order_that_the_database_refuses_is_rejected() {
        testing::sql::on_execute(|_| Err(sql::Error::Data("too long".into())));
        assert_eq!(upsert(&testing::message(ORDER)), Outcome::reject("too long"));
    }
}

//! What the plain and the async handler share.

use serde::Deserialize;
use weir_sdk::{Message, Outcome, Publish, sql};

#[derive(Deserialize)]
pub struct Settings {
    dialect: Dialect,
    receipts: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dialect {
    Postgres,
    Mysql,
}

#[derive(Deserialize)]
struct Payment {
    account: i64,
    amount: i64,
}

/// The statement and its parameters.
pub fn credit(settings: &Settings, message: &Message) -> Result<(&'static str, [sql::Value; 2]), Outcome> {
    let payment: Payment = match message.json() {
        Ok(payment) => payment,
        Err(error) => return Err(Outcome::reject(format_args!("the payload is not a payment: {error}"))),
    };
    let statement = match settings.dialect {
        Dialect::Postgres => "UPDATE accounts SET balance = balance + $1 WHERE id = $2",
        Dialect::Mysql => "UPDATE accounts SET balance = balance + ? WHERE id = ?",
    };
    Ok((statement, [payment.amount.into(), payment.account.into()]))
}

pub fn outcome(settings: &Settings, message: &Message, credited: Result<u64, sql::Error>) -> Outcome {
    match (credited, &settings.receipts) {
        (Err(error), _) => error.outcome(),
        (Ok(_), Some(topic)) => {
            Outcome::publish(Publish::new(topic, message.payload()).key(message.key.clone()))
        }
        (Ok(_), None) => Outcome::done(),
    }
}

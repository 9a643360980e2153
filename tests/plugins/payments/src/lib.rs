//! Adds each payment to its account. Nothing here is idempotent, so any repeat shows in a balance.

use serde::Deserialize;
use weir_sdk::{Message, Outcome, Publish, sql};

#[derive(Deserialize)]
struct Settings {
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

fn pay(settings: &Settings, message: &Message) -> Outcome {
    let payment: Payment = match message.json() {
        Ok(payment) => payment,
        Err(error) => return Outcome::reject(format_args!("the payload is not a payment: {error}")),
    };
    let statement = match settings.dialect {
        Dialect::Postgres => "UPDATE accounts SET balance = balance + $1 WHERE id = $2",
        Dialect::Mysql => "UPDATE accounts SET balance = balance + ? WHERE id = ?",
    };
    match (sql::execute(statement, &[payment.amount.into(), payment.account.into()]), &settings.receipts) {
        (Err(error), _) => error.outcome(),
        (Ok(_), Some(topic)) => {
            Outcome::publish(Publish::new(topic, message.payload()).key(message.key.clone()))
        }
        (Ok(_), None) => Outcome::done(),
    }
}

weir_sdk::handler!(pay, settings = Settings);

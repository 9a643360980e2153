//! Accepts a well-formed order, and rejects any other with the cause.

use serde::Deserialize;
use weir_sdk::{Message, Outcome, log, metrics};

/// The pipeline's `settings` in weir.toml.
#[derive(Deserialize)]
struct Settings {
    max_amount: Option<f64>,
}

#[derive(Deserialize)]
struct Order {
    id: String,
    amount: f64,
}

fn handle(settings: &Settings, message: &Message) -> Outcome {
    let order: Order = match message.json() {
        Ok(order) => order,
        Err(error) => return Outcome::reject(format!("the payload is not an order: {error}")),
    };
    let max_amount = settings.max_amount.unwrap_or(10_000.0);
    if order.id.is_empty() || order.amount <= 0.0 {
        return Outcome::reject("an order needs an id and an amount above 0");
    }
    if order.amount > max_amount {
        return Outcome::reject(format!("the amount is above {max_amount}"));
    }
    // The work goes here: `http`, `sql` and `kv` reach what weir.toml allows.
    // To wait for them, make this an `async fn` and export it with `async_handler!`.
    // The log is no place for what a message holds.
    log::info(format!("accepted message {}", message.id));
    metrics::add("orders", 1, &[]);
    Outcome::done()
}

weir_sdk::handler!(handle, settings = Settings);

#[cfg(test)]
mod tests {
    use weir_sdk::testing;

    use super::*;

    fn outcome(settings: &str, payload: &str) -> Outcome {
        handle(&testing::settings(settings).unwrap(), &testing::message(payload))
    }

    #[test]
    fn a_good_order_is_done_and_counted() {
        assert_eq!(outcome("{}", r#"{"id": "o-1", "amount": 19.9}"#), Outcome::done());
        assert_eq!(testing::metrics::counter("orders", &[]), 1.0);
    }

    #[test]
    fn what_is_no_order_is_rejected() {
        for payload in ["not JSON", r#"{"id": "o-1"}"#, r#"{"id": "o-1", "amount": 0}"#] {
            assert!(matches!(outcome("{}", payload), Outcome::Reject(_)));
        }
    }

    #[test]
    fn the_settings_limit_the_amount() {
        let outcome = outcome(r#"{"max_amount": 10}"#, r#"{"id": "o-1", "amount": 11}"#);
        assert_eq!(outcome, Outcome::reject("the amount is above 10"));
    }
}

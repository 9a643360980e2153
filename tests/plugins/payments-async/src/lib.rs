//! `payments` as an async handler.

#[path = "../../payments/src/payment.rs"]
mod payment;

use weir_sdk::{Message, Outcome, sql};

use crate::payment::{Settings, credit, outcome};

async fn pay(settings: &Settings, message: &Message) -> Outcome {
    match credit(settings, message) {
        Ok((statement, params)) => {
            outcome(settings, message, sql::transaction(message).execute(statement, &params).await)
        }
        Err(refusal) => refusal,
    }
}

weir_sdk::async_handler!(pay, settings = Settings);

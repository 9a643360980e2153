//! Adds each payment to its account. Nothing here is idempotent, so any repeat shows in a balance.

mod payment;

use weir_sdk::{Message, Outcome, sql};

use crate::payment::{Settings, credit, outcome};

fn pay(settings: &Settings, message: &Message) -> Outcome {
    match credit(settings, message) {
        Ok((statement, params)) => outcome(settings, message, sql::execute(statement, &params)),
        Err(refusal) => refusal,
    }
}

weir_sdk::handler!(pay, settings = Settings);

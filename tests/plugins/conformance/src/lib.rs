//! The shared cases in a plain handler.

mod cases;
mod waits;

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use weir_sdk::{Message, Outcome};

use crate::cases::{Settings, act};

fn handle(settings: &Settings, batch: &[Message]) -> Vec<Outcome> {
    let mut context = Context::from_waker(Waker::noop());
    let outcome = |message| match pin!(act(settings, message, batch.len())).poll(&mut context) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("every wait blocks"),
    };
    batch.iter().map(outcome).collect()
}

weir_sdk::bulk_handler!(handle, settings = Settings);

//! Counts the messages that it is shown, and lets them run.

use weir_sdk::{Decision, Message, Pressure, bindings::metrics};

fn decide(_: &Pressure, _: &Message) -> Decision {
    metrics::add("judged", 1.0, &[]);
    Decision::Run
}

weir_sdk::policy!(decide);

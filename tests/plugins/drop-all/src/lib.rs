//! Drops every message, whatever its class.

use weir_sdk::{Decision, Message, Pressure};

fn decide(_: &Pressure, _: &Message) -> Decision {
    Decision::Drop("everything goes".into())
}

weir_sdk::policy!(decide);

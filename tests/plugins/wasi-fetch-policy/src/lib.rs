//! Tries the request that each payload describes, and drops the message with what came of it.

#[path = "../../wasi-fetch/src/client.rs"]
mod client;

use weir_sdk::{Decision, Message};

weir_sdk::policy!(|_, message: &Message| Decision::Drop(client::fetch(message)));

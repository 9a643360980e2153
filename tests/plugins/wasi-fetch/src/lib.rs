//! Like `fetch`, through `wasi:http`.

mod client;

use weir_sdk::{Message, Outcome};

weir_sdk::handler!(|message: &Message| Outcome::reject(client::fetch(message)));

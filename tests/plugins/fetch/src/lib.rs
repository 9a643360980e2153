//! Makes the request that each payload describes, and rejects with what came of it, for a test to read.

use std::collections::BTreeMap;

use serde::Deserialize;
use weir_sdk::{Message, Outcome, http::Request};

#[derive(Deserialize)]
struct Order {
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
}

fn fetch(message: &Message) -> Outcome {
    let order: Order = message.json().expect("a request as JSON");
    let request = Request::new(order.method, order.url).body("sent");
    match order.headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).send()
    {
        Ok(response) => {
            Outcome::reject(format_args!("{} {}", response.status, String::from_utf8_lossy(&response.body)))
        }
        Err(error) => Outcome::reject(format_args!("{error:?}")),
    }
}

weir_sdk::handler!(fetch);

//! Makes the request that each payload describes, and rejects with what came of it, for a test to read.

use std::collections::BTreeMap;

use serde::Deserialize;
use weir_sdk::{Message, Outcome, http::Request};

#[derive(Deserialize)]
struct Order {
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
    /// How many requests to make first, which the host refuses for their method.
    #[serde(default)]
    squander: usize,
}

#[derive(Deserialize)]
struct Settings {
    /// A URL that must answer 200, or the instance does not start.
    #[serde(default, rename = "needs", deserialize_with = "check_in_init")]
    _needs: (),
}

fn check_in_init<'de, D: serde::Deserializer<'de>>(setting: D) -> Result<(), D::Error> {
    let answer = Request::new("GET", String::deserialize(setting)?).send();
    let is_up = answer.is_ok_and(|response| response.status == 200);
    is_up.then_some(()).ok_or_else(|| serde::de::Error::custom("the service is down"))
}

fn fetch(_: &Settings, message: &Message) -> Outcome {
    let order: Order = message.json().expect("a request as JSON");
    for _ in 0..order.squander {
        _ = Request::new("TRACE", order.url.clone()).send();
    }
    let request = Request::new(order.method, order.url).body("sent");
    match order.headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).send()
    {
        Ok(response) => {
            Outcome::reject(format_args!("{} {}", response.status, String::from_utf8_lossy(&response.body)))
        }
        Err(error) => Outcome::reject(format_args!("{error:?}")),
    }
}

weir_sdk::handler!(fetch, settings = Settings);

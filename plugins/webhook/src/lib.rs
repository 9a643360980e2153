//! Posts each payload to `settings.url`. The `Idempotency-Key` is the message's id, which stays the
//! same through retries, crashes and replays, so the receiver can tell a repeat.

use serde::Deserialize;
use weir_sdk::{Message, Outcome, http};

#[derive(Deserialize)]
struct Settings {
    url: http::Url,
    content_type: Option<String>,
}

fn deliver(settings: &Settings, message: &Message) -> Outcome {
    let request = http::post(settings.url.as_str())
        .header("content-type", settings.content_type.as_deref().unwrap_or("application/json"))
        .header("idempotency-key", message.id.to_string())
        .body(message.payload());
    match request.send() {
        Ok(response) => response.outcome(),
        Err(error) => error.outcome(),
    }
}

weir_sdk::handler!(deliver, settings = Settings);

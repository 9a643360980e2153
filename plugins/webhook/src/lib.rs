//! Posts each payload to `settings.url`. The `Idempotency-Key` is the message's id, which stays the
//! same through retries, crashes and replays, so the receiver can tell a repeat.

use serde::Deserialize;
use weir_sdk::{Message, Outcome, http};

#[derive(Deserialize)]
struct Settings {
    url: http::Url,
    content_type: Option<String>,
}

async fn deliver(settings: &Settings, message: &Message) -> Outcome {
    let request = http::post(settings.url.as_str())
        .header("content-type", settings.content_type.as_deref().unwrap_or("application/json"))
        .header("idempotency-key", message.id.to_string())
        .body(message.payload());
    match request.send_async().await {
        Ok(response) => response.outcome(),
        Err(error) => error.outcome(),
    }
}

weir_sdk::async_handler!(deliver, settings = Settings);

#[cfg(test)]
mod tests {
    use weir_sdk::testing::{self, http::response};

    use super::*;

    fn settings() -> Settings {
        testing::settings(r#"{"url": "https://shop.example/orders"}"#).unwrap()
    }

    #[test]
    fn the_payload_is_posted_under_the_messages_id() {
        testing::http::on_request(|_| Ok(response(204, "")));
        let message = testing::message("{}");
        assert_eq!(testing::run(deliver(&settings(), &message)), Outcome::done());
        let expected = http::post("https://shop.example/orders")
            .header("content-type", "application/json")
            .header("idempotency-key", message.id.to_string())
            .body("{}");
        assert_eq!(testing::http::requests(), [expected]);
    }

    #[test]
    fn a_timeout_spends_an_attempt() {
        testing::http::on_request(|_| Err(http::Error::Timeout));
        assert!(matches!(testing::run(deliver(&settings(), &testing::message("{}"))), Outcome::Retry(_)));
    }
}

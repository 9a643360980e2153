//! A degraded handler to go with `webhook`. It posts to the cheaper `settings.degraded_url`, or without the
//! fields in `settings.degraded_strip`, or both. The `Idempotency-Key` is the one that `webhook` sends.

use serde::Deserialize;
use weir_sdk::{Message, Outcome, http, json::Fields};

#[derive(Deserialize)]
struct Given {
    url: Option<http::Url>,
    degraded_url: Option<http::Url>,
    #[serde(default)]
    degraded_strip: Fields,
    content_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Given")]
struct Settings {
    url: http::Url,
    strip: Fields,
    content_type: String,
}

impl TryFrom<Given> for Settings {
    type Error = &'static str;

    fn try_from(given: Given) -> Result<Self, Self::Error> {
        Ok(Self {
            url: given.degraded_url.or(given.url).ok_or("set `degraded_url` or `url`")?,
            strip: given.degraded_strip,
            content_type: given.content_type.unwrap_or_else(|| "application/json".into()),
        })
    }
}

async fn deliver(settings: &Settings, message: &Message) -> Outcome {
    let request = http::post(settings.url.as_str())
        .header("content-type", settings.content_type.as_str())
        .header("idempotency-key", message.id.to_string())
        .header("weir-degraded", "true")
        .body(settings.strip.strip(message.payload()).unwrap_or_else(|| message.payload().to_vec()));
    match request.send_async().await {
        Ok(response) => response.outcome(),
        Err(error) => error.outcome(),
    }
}

weir_sdk::async_handler!(deliver, settings = Settings);

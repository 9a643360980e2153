//! `wait` as an async handler.

use std::time::Duration;

use weir_sdk::{Message, Outcome};

#[derive(serde::Deserialize)]
struct Settings {
    ms: u64,
}

async fn wait(settings: &Settings, _: &Message) -> Outcome {
    weir_sdk::sleep_async(Duration::from_millis(settings.ms)).await;
    Outcome::done()
}

weir_sdk::async_handler!(wait, settings = Settings);

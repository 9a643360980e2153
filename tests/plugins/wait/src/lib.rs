//! Sleeps `settings.ms` for each message, as a call to a slow downstream would.

use std::time::Duration;

use serde::Deserialize;
use weir_sdk::{Message, Outcome};

#[derive(Deserialize)]
struct Settings {
    ms: u64,
}

fn wait(settings: &Settings, _: &Message) -> Outcome {
    weir_sdk::sleep(Duration::from_millis(settings.ms));
    Outcome::done()
}

weir_sdk::handler!(wait, settings = Settings);

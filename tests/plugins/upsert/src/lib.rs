//! Counts each key's messages in the table `totals`. With `settings.url`, it first posts the payload there.

use weir_sdk::{Message, Outcome, http, sql};

const UPSERT: &str = "INSERT INTO totals (customer, orders) VALUES ($1, 1) \
                      ON CONFLICT (customer) DO UPDATE SET orders = totals.orders + 1";

#[derive(serde::Deserialize)]
struct Settings {
    url: Option<http::Url>,
}

async fn count(settings: &Settings, message: &Message) -> Outcome {
    if let Some(url) = &settings.url {
        match http::post(url.as_str()).body(message.payload()).send_async().await {
            Ok(response) if (200..300).contains(&response.status) => {}
            Ok(response) => return response.outcome(),
            Err(error) => return error.outcome(),
        }
    }
    let customer = String::from_utf8_lossy(message.key.as_deref().unwrap_or_default());
    let counted = sql::transaction(message).execute(UPSERT, &[customer.as_ref().into()]).await;
    counted.map_or_else(|error| error.outcome(), |_| Outcome::done())
}

weir_sdk::async_handler!(count, settings = Settings);

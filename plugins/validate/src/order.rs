//! What a valid order is, and how it is cleaned.

use std::{borrow::Cow, fmt::Display};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_sdk::{Message, Outcome, Publish};

#[derive(Deserialize)]
pub struct Settings {
    publish: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Order<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    customer: Cow<'a, str>,
    /// Kept as written: money must not pass through a float.
    #[serde(borrow)]
    amount: &'a RawValue,
    #[serde(borrow)]
    currency: Cow<'a, str>,
    #[serde(borrow)]
    items: Vec<Item<'a>>,
}

#[derive(Deserialize, Serialize)]
struct Item<'a> {
    #[serde(borrow)]
    sku: Cow<'a, str>,
    quantity: i64,
}

impl<'a> Order<'a> {
    fn parse(payload: &'a [u8]) -> Result<Self, Outcome> {
        let text = match str::from_utf8(payload) {
            Ok(text) => text,
            Err(error) => return Err(invalid(error)),
        };
        // Serde would also take an array of the fields' values.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(invalid("the payload is not a JSON object"));
        }
        let order: Self = match serde_json::from_str(text) {
            Ok(order) => order,
            Err(error) if error.is_data() => return Err(invalid(error)),
            Err(not_json) => return Err(invalid(not_json)),
        };
        if !order.amount.get().parse().is_ok_and(|amount: f64| amount > 0.0 && amount.is_finite()) {
            return Err(invalid("amount must be a number above 0"));
        }
        if order.currency.len() != 3 || !order.currency.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(invalid("currency must be 3 letters"));
        }
        match order.items.iter().position(|item| item.quantity <= 0) {
            Some(index) => Err(invalid(format_args!("items[{index}].quantity must be above 0"))),
            None => Ok(order),
        }
    }

    fn cleaned(&self) -> serde_json::Result<Vec<u8>> {
        let items =
            self.items.iter().map(|item| Item { sku: item.sku.trim().into(), quantity: item.quantity });
        serde_json::to_vec(&Order {
            id: self.id.trim().into(),
            customer: self.customer.trim().into(),
            amount: self.amount,
            currency: self.currency.to_ascii_uppercase().into(),
            items: items.collect(),
        })
    }
}

/// Dead letters are grouped by the line that rejects them, which is here the caller's.
#[track_caller]
fn invalid(cause: impl Display) -> Outcome {
    Outcome::reject(format_args!("invalid order: {cause}"))
}

pub fn validate(settings: &Settings, message: &Message) -> Outcome {
    match (Order::parse(message.payload()), &settings.publish) {
        (Err(refusal), _) => refusal,
        (Ok(_), None) => Outcome::done(),
        (Ok(order), Some(topic)) => match order.cleaned() {
            Ok(payload) => Outcome::publish(Publish::new(topic, payload).key(message.key.clone())),
            Err(error) => Outcome::retry(error),
        },
    }
}

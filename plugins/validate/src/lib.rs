//! Rejects a JSON order that is malformed, with the cause. With `settings.publish`, a good one goes to
//! that topic under the same key, cleaned: unknown fields gone, names trimmed, the currency in capitals.

mod order;

weir_sdk::handler!(order::validate, settings = order::Settings);

//! The sample `validate` as an async handler, to measure what that costs one that never waits.

#[path = "../../../../plugins/validate/src/order.rs"]
mod order;

weir_sdk::async_handler!(
    async |settings, message| order::validate(settings, message),
    settings = order::Settings
);

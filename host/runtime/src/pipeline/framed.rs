//! Decodes the messages that the engine has left to their call.

use std::{
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use weir_core::{Delivery, warm};
use weir_engine::MOST_JSON_IN_A_CALL;
use weir_formats::{Decoder, Registry};

/// Says how many may run, which is all before the first that fails or grows too large, and how long that took.
///
/// It waits for no schema. The engine's own queue does that, and says what a failure means.
pub async fn decode(deliveries: &mut [Delivery], registry: &Registry) -> (usize, Duration) {
    let began = Instant::now();
    let decoding = async {
        warm::messages(deliveries.iter().map(|delivery| &delivery.message), |record| {
            warm::bytes(record.key.as_deref());
            warm::bytes(record.payload.as_deref());
        });
        let mut decoder = Decoder::new(registry, Duration::ZERO);
        for Delivery { message, decoded, .. } in deliveries.iter_mut().filter(|it| it.is_framed) {
            match decoder.decode(&message.topic, &message.record).await {
                Ok(json) if json.weight() <= MOST_JSON_IN_A_CALL => *decoded = Some(Box::new(json)),
                _ => break,
            }
        }
    };
    AssertUnwindSafe(decoding).catch_unwind().await.ok();
    let runnable = deliveries.iter().take_while(|delivery| !delivery.is_framed || delivery.decoded.is_some());
    (runnable.count(), began.elapsed())
}

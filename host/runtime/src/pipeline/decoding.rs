//! Decodes a batch of the engine's, away from the driver's thread.

use std::time::{Duration, Instant};

use weir_engine::Decode;
use weir_formats::{Decoder, Registry};

use super::Event;

/// The rest of its partition waits this long for a schema that is new. After that only the schema's own keys do.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(1);
/// After this long, what is decoded goes to the driver, and other tasks get the thread.
const TIME_SLICE: Duration = Duration::from_millis(2);

pub async fn decode(registry: Registry, Decode { reader, messages, most_bytes }: Decode) -> Event {
    let (mut decoder, began) = (Decoder::new(&registry, SCHEMA_PATIENCE), Instant::now());
    let (mut results, mut bytes) = (Vec::with_capacity(messages.len()), 0);
    for message in messages {
        let result = decoder.decode(&message.topic, &message.record).await;
        bytes += result.as_ref().map_or(0, |decoded| decoded.weight());
        results.push(result.map(Box::new));
        if bytes >= most_bytes || began.elapsed() >= TIME_SLICE {
            break;
        }
    }
    Event::Decoded(reader, results)
}

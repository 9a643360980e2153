//! A schema registry that fails now and then, and a decoder that stops early.

use fastrand::Rng;
use weir_core::{Decoded, Delivery, FormatError, Reason, Record};
use weir_engine::Decode;

use crate::scenario::JSON_GROWTH;

pub fn decode(batch: Decode, is_down: bool, rng: &mut Rng) -> Vec<Result<Box<Decoded>, FormatError>> {
    let (mut results, mut bytes) = (Vec::new(), 0);
    for message in &batch.messages[..rng.usize(1..=batch.messages.len())] {
        // Some schemas are cached.
        if is_down && rng.bool() {
            results.push(Err(FormatError::Unavailable(Reason::plain("down"))));
            continue;
        }
        let decoded = json_of(&message.record);
        bytes += decoded.weight();
        results.push(Ok(decoded.into()));
        if bytes >= batch.most_bytes {
            break;
        }
    }
    results
}

/// Says how many of the call's messages may run.
pub fn decode_in_call(deliveries: &mut [Delivery], rng: &mut Rng) -> usize {
    for (place, delivery) in deliveries.iter_mut().enumerate().filter(|(_, it)| it.is_framed) {
        if rng.u8(..100) == 0 {
            return place;
        }
        delivery.decoded = Some(json_of(&delivery.message.record).into());
    }
    deliveries.len()
}

fn json_of(record: &Record) -> Decoded {
    let length = record.payload.as_deref().map_or(0, <[u8]>::len);
    let tenant = String::from_utf8_lossy(record.header("tenant").unwrap());
    let json = format!("{:1$}", format!(r#"{{"tenant":"{tenant}"}}"#), JSON_GROWTH * length);
    Decoded { key: None, payload: Some(json.into_bytes().into()) }
}

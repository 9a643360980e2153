//! Decodes a batch of the engine's, away from the driver's thread.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{Decoded, FormatError, Message, warm};
use weir_engine::Decode;
use weir_formats::{Decoder, Registry};

use super::Event;

/// The rest of its partition waits this long for a schema that is new. After that only the schema's own keys do.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(1);
/// After this long, what is decoded goes to the driver, and other tasks get the thread.
const TIME_SLICE: Duration = Duration::from_millis(2);
const USUAL_JSON_BYTES: usize = 256;
const LARGEST_COPY: usize = 2048;

/// The JSON of many messages in one buffer. The driver frees each message, and that is slow for what another thread allocated.
#[derive(Default)]
pub struct DecodedBatch {
    json: Vec<u8>,
    /// Each key and payload.
    parts: Vec<Result<[Option<Part>; 2], FormatError>>,
    /// They go back too, so that only the driver's core writes their counts of references.
    messages: Vec<Arc<Message>>,
}

enum Part {
    InBuffer(Range<usize>),
    Large(Box<[u8]>),
}

impl DecodedBatch {
    pub fn failed(error: FormatError) -> Self {
        Self { parts: vec![Err(error)], ..Self::default() }
    }

    pub fn messages(&self) -> usize {
        self.parts.len()
    }

    pub fn unpack(self) -> Vec<Result<Box<Decoded>, FormatError>> {
        let Self { json, parts, messages } = self;
        // The engine changes a message in place only if nothing else holds it.
        messages.iter().for_each(warm::message);
        drop(messages);
        let copy = |part| match part? {
            Part::InBuffer(range) => Some(json[range].into()),
            Part::Large(bytes) => Some(bytes),
        };
        let decoded = |[key, payload]: [_; 2]| Box::new(Decoded { key: copy(key), payload: copy(payload) });
        parts.into_iter().map(|parts| parts.map(decoded)).collect()
    }

    fn append(&mut self, part: Option<Box<[u8]>>) -> Option<Part> {
        let (part, start) = (part?, self.json.len());
        if part.len() > LARGEST_COPY {
            return Some(Part::Large(part));
        }
        self.json.extend_from_slice(&part);
        Some(Part::InBuffer(start..self.json.len()))
    }
}

pub async fn decode(registry: Registry, Decode { reader, messages, most_bytes }: Decode) -> Event {
    let (mut decoder, began) = (Decoder::new(&registry, SCHEMA_PATIENCE), Instant::now());
    let (parts, json) =
        (Vec::with_capacity(messages.len()), Vec::with_capacity(messages.len() * USUAL_JSON_BYTES));
    let mut batch = DecodedBatch { json, parts, messages: Vec::new() };
    let mut bytes = 0;
    warm::messages(messages.iter(), |record| warm::bytes(record.payload.as_deref()));
    for message in &messages {
        let result = decoder.decode(&message.topic, &message.record).await;
        bytes += result.as_ref().map_or(0, |decoded| decoded.weight());
        let parts = result.map(|Decoded { key, payload }| [batch.append(key), batch.append(payload)]);
        batch.parts.push(parts);
        if bytes >= most_bytes || began.elapsed() >= TIME_SLICE {
            break;
        }
    }
    Event::Decoded(reader, DecodedBatch { messages, ..batch })
}

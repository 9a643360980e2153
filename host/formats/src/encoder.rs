//! Encodes what a plugin publishes, by the latest schemas of the topic's subjects.

use std::time::Duration;

use weir_core::{FormatError, Publish, unframe};

use crate::{
    Registry,
    schema::{Part, Schema},
};

/// They choose among the messages of a Protobuf file, and are not sent on.
const PAYLOAD_MESSAGE: &str = "weir-protobuf-message";
const KEY_MESSAGE: &str = "weir-protobuf-key-message";
const PATIENCE: Duration = Duration::from_secs(15);
/// A misfit may be meant for a version that was registered a moment ago.
const AGE_AFTER_A_MISFIT: Duration = Duration::from_secs(1);

/// Leaves a part as it is if its subject has no schema, or it is framed already.
pub async fn encode(registry: &Registry, record: &mut Publish) -> Result<(), FormatError> {
    let Publish { topic, key, payload, headers } = record;
    for (part, bytes, header) in [(Part::Key, key, KEY_MESSAGE), (Part::Payload, payload, PAYLOAD_MESSAGE)] {
        let named =
            headers.extract_if(.., |it| *it.name == *header.as_bytes()).last().and_then(|it| it.value);
        let Some(json) = bytes.as_deref().filter(|bytes| unframe(bytes).is_none()) else { continue };
        let (subject, message) = (part.subject(topic), named.as_deref().map(String::from_utf8_lossy));
        let by_schema_of_age = async |age| {
            let schema = registry.latest(&subject, age, PATIENCE).await?;
            schema.map(|schema| framed(&schema, part, json, message.as_deref())).transpose()
        };
        let encoded = match by_schema_of_age(Duration::MAX).await {
            Err(FormatError::Misfit(_)) => by_schema_of_age(AGE_AFTER_A_MISFIT).await,
            encoded => encoded,
        };
        if let Some(encoded) = encoded? {
            *bytes = Some(encoded.into());
        }
    }
    Ok(())
}

/// A key that is plain text also serves for a schema that is one string.
fn framed(schema: &Schema, part: Part, json: &[u8], message: Option<&str>) -> Result<Vec<u8>, FormatError> {
    schema.encode(part, json, message).or_else(|error| {
        let text = str::from_utf8(json).ok().filter(|_| matches!(part, Part::Key));
        let quoted = text.and_then(|text| serde_json::to_vec(text).ok());
        quoted.and_then(|quoted| schema.encode(part, &quoted, message).ok()).ok_or(error)
    })
}

//! A dead letter as JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};
use weir_core::side::{is_ours, omitted};

use super::letters::Letter;

pub fn summary(letter: &Letter, replayed: bool) -> Value {
    let (from, record) = (letter.provenance.as_ref(), &letter.record);
    let position = from.and_then(|from| from.position);
    json!({
        "id": from.map(|from| from.id.to_string()),
        "time": time(record.timestamp_ms),
        "reason": letter.reason(),
        "class": letter.class(),
        "replayed": replayed,
        "omitted": omitted(&record.headers).map(bytes),
        "key": record.plain_key().map(bytes),
        "topic": from.map(|from| &from.topic),
        "partition": position.map(|(partition, _)| partition),
        "offset": position.map(|(_, offset)| offset),
        "produced": from.map(|from| time(from.timestamp_ms)),
        "attempts": from.map(|from| from.attempts),
        "plugin": from.map(|from| &from.plugin),
        "plugin_name": from.map(|from| &from.plugin_name),
        "undecoded": letter.undecoded,
    })
}

pub fn whole(letter: &Letter, replayed: bool) -> Value {
    let headers = letter.record.headers.iter().filter(|header| !is_ours(header));
    let mut value = summary(letter, replayed);
    value["headers"] = headers
        .map(|header| json!({ "name": bytes(&header.name), "value": header.value.as_deref().map(bytes) }))
        .collect();
    value["payload"] = letter.record.plain_payload().map(bytes).into();
    value
}

fn bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Value::from)
}

pub fn time(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms)
        .ok()
        .filter(|_| unix_ms >= 0)
        .map_or("-".to_owned(), |time| format!("{time:.3}"))
}

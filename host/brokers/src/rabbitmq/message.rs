//! An AMQP message as a record, and back, with nothing lost on the way.
//!
//! Properties become headers. A header that is not a string shows as text, and keeps its type in
//! `amqp-typed`: base64 of an AMQP table of all such headers.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::SystemTime,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString, generation::gen_field_table, parsing::parse_field_table},
};
use serde_json::Value;
use weir_engine::{Header, MESSAGE_ID_HEADER, Offset, Publish, Record};

/// The default exchange has no use for a routing key but the queue's name.
const KEY: &str = "weir-key";
/// In Unix microseconds, and never the same twice in a process.
const WRITTEN: &str = "weir-written";
const TYPED: &str = "amqp-typed";
/// A quorum queue's, which differs from one delivery to the next.
const DELIVERY_COUNT: &str = "x-delivery-count";
/// The broker would send a copy to each queue that these name, so they travel under another name.
const DISGUISES: [(&str, &str); 2] = [("CC", "weir-cc"), ("BCC", "weir-bcc")];
const PERSISTENT: u8 = 2;

type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

const TEXTS: [(&str, Getter, Option<Setter>); 9] = [
    (MESSAGE_ID_HEADER, BasicProperties::message_id, Some(BasicProperties::with_message_id)),
    ("correlation-id", BasicProperties::correlation_id, Some(BasicProperties::with_correlation_id)),
    ("content-type", BasicProperties::content_type, Some(BasicProperties::with_content_type)),
    ("content-encoding", BasicProperties::content_encoding, Some(BasicProperties::with_content_encoding)),
    ("reply-to", BasicProperties::reply_to, Some(BasicProperties::with_reply_to)),
    ("app-id", BasicProperties::app_id, Some(BasicProperties::with_app_id)),
    ("amqp-type", BasicProperties::kind, Some(BasicProperties::with_type)),
    // These stay headers. The broker would delete a copy that expires, and refuse one in another user's name.
    ("amqp-expiration", BasicProperties::expiration, None),
    ("amqp-user-id", BasicProperties::user_id, None),
];
const PRIORITY: &str = "amqp-priority";
const TIMESTAMP: &str = "amqp-timestamp";

pub struct Decoded {
    /// Its offset is for the caller to set.
    pub record: Record,
    /// When Weir wrote it, if it did.
    pub written_us: Option<i64>,
}

pub fn decode(delivery: Delivery, key_header: Option<&str>) -> Decoded {
    let Delivery { exchange, routing_key, properties, data, .. } = delivery;
    let texts = TEXTS
        .iter()
        .filter_map(|(name, get, _)| Some(Header::text(name, get(&properties).as_ref()?.as_str())));
    let mut headers: Vec<_> = texts.collect();
    let numbers = [(PRIORITY, properties.priority().map(u64::from)), (TIMESTAMP, *properties.timestamp())];
    headers.extend(
        numbers.into_iter().filter_map(|(name, number)| Some(Header::text(name, &number?.to_string()))),
    );

    let (mut own_key, mut written_us, mut typed) = (None, None, FieldTable::default());
    for (name, value) in properties.headers().iter().flatten() {
        let name =
            DISGUISES.iter().find(|(_, worn)| *worn == name.as_str()).map_or(name.as_str(), |(name, _)| name);
        match (name, value) {
            (KEY, _) => own_key = as_bytes(value),
            (WRITTEN, AMQPValue::LongLongInt(us)) => written_us = Some(*us),
            (DELIVERY_COUNT | TYPED, _) => {}
            _ => {
                if !matches!(value, AMQPValue::LongString(_) | AMQPValue::Void) || is_property(name) {
                    typed.insert(ShortString::truncated(name), value.clone());
                }
                headers.push(Header { name: name.as_bytes().into(), value: as_bytes(value) });
            }
        }
    }
    if !typed.inner().is_empty() {
        let table = gen_field_table(&typed)(Vec::new().into());
        headers.extend(table.ok().map(|table| Header::text(TYPED, &STANDARD.encode(table.write))));
    }
    let is_routed = !exchange.is_empty();
    if is_routed {
        headers.push(Header::text("amqp-exchange", exchange.as_str()));
        headers.push(Header::text("amqp-routing-key", routing_key.as_str()));
    }

    let sent_ms = properties.timestamp().and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1000));
    let timestamp_ms = written_us.map(|us| us / 1000).or(sent_ms).unwrap_or(-1);
    let mut record =
        Record { offset: Offset(0), timestamp_ms, key: None, payload: Some(data.into()), headers };
    record.key = match key_header {
        Some(name) => record.header(name).map(Into::into).or(own_key),
        None => own_key.or_else(|| {
            (is_routed && !routing_key.is_empty()).then(|| routing_key.as_str().as_bytes().into())
        }),
    };
    Decoded { record, written_us }
}

/// The error says why AMQP cannot carry this record.
pub fn encode(record: &Publish) -> Result<BasicProperties, String> {
    let typed = record.headers.iter().rfind(|header| *header.name == *TYPED.as_bytes());
    let typed = typed.and_then(|header| STANDARD.decode(header.value.as_ref()?).ok());
    let typed = typed.and_then(|table| Some(parse_field_table(&table[..]).ok()?.1)).unwrap_or_default();

    let (mut properties, mut table) =
        (BasicProperties::default().with_delivery_mode(PERSISTENT), FieldTable::default());
    // Of several with one name the last counts, and is the header where the one before it is the property.
    for Header { name, value } in record.headers.iter().rev() {
        let name = str::from_utf8(name).ok().and_then(|name| ShortString::try_new(name).ok());
        let name = name.ok_or("a header's name must be UTF-8 of at most 255 bytes")?;
        let worn = DISGUISES
            .iter()
            .find(|(bare, _)| *bare == name.as_str())
            .map_or(name.clone(), |(_, worn)| (*worn).into());
        let is_free = !table.contains_key(worn.as_str()) && ![KEY, WRITTEN, TYPED].contains(&name.as_str());
        let original = typed.inner().get(&name).filter(|original| is_free && as_bytes(original) == *value);
        let text = value.as_deref().and_then(|value| str::from_utf8(value).ok());
        if let Some(original) = original {
            table.insert(worn, original.clone());
        } else if let Some(with_it) = text.and_then(|text| with_property(&properties, name.as_str(), text)) {
            properties = with_it;
        } else if is_free {
            table.insert(
                worn,
                value.as_deref().map_or(AMQPValue::Void, |value| AMQPValue::LongString(value.into())),
            );
        }
    }
    if let Some(key) = &record.key {
        table.insert(KEY.into(), AMQPValue::LongString(key.to_vec().into()));
    }
    table.insert(WRITTEN.into(), AMQPValue::LongLongInt(unique_microsecond()));
    Ok(properties.with_headers(table))
}

fn is_property(name: &str) -> bool {
    [PRIORITY, TIMESTAMP].contains(&name)
        || TEXTS.iter().any(|(known, _, set)| *known == name && set.is_some())
}

/// `None` unless the name is a property's that is still free, and the text fits it.
fn with_property(properties: &BasicProperties, name: &str, text: &str) -> Option<BasicProperties> {
    match name {
        PRIORITY if properties.priority().is_none() => {
            Some(properties.clone().with_priority(text.parse().ok()?))
        }
        TIMESTAMP if properties.timestamp().is_none() => {
            Some(properties.clone().with_timestamp(text.parse().ok()?))
        }
        _ => {
            let (_, _, set) =
                TEXTS.iter().find(|(known, get, _)| *known == name && get(properties).is_none())?;
            Some(set.as_ref()?(properties.clone(), ShortString::try_new(text).ok()?))
        }
    }
}

fn as_bytes(value: &AMQPValue) -> Option<Box<[u8]>> {
    Some(match value {
        AMQPValue::Void => return None,
        AMQPValue::LongString(text) => text.as_bytes().into(),
        AMQPValue::ShortString(text) => text.as_str().as_bytes().into(),
        AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
        other => as_json(other).to_string().into_bytes().into(),
    })
}

/// The parser has bounded the nesting.
fn as_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(flag) => (*flag).into(),
        AMQPValue::ShortShortInt(number) => (*number).into(),
        AMQPValue::ShortShortUInt(number) => (*number).into(),
        AMQPValue::ShortInt(number) => (*number).into(),
        AMQPValue::ShortUInt(number) => (*number).into(),
        AMQPValue::LongInt(number) => (*number).into(),
        AMQPValue::LongUInt(number) => (*number).into(),
        AMQPValue::LongLongInt(number) => (*number).into(),
        AMQPValue::Timestamp(seconds) => (*seconds).into(),
        AMQPValue::Float(number) => (*number).into(),
        AMQPValue::Double(number) => (*number).into(),
        AMQPValue::DecimalValue(decimal) => {
            (f64::from(decimal.value) / 10f64.powi(decimal.scale.into())).into()
        }
        AMQPValue::FieldArray(items) => items.into_iter().map(as_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), as_json(value))).collect()
        }
        text => as_bytes(text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).into(),
    }
}

fn unique_microsecond() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = unix_us();
    let (Ok(last) | Err(last)) =
        LAST.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| Some(now.max(last + 1)));
    now.max(last + 1)
}

pub fn unix_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn received(exchange: &str, properties: BasicProperties) -> Record {
        let mut delivery = Delivery::mock(1, exchange.into(), "route".into(), false, b"body".to_vec());
        delivery.properties = properties;
        decode(delivery, None).record
    }

    fn copy(record: Record) -> Publish {
        Publish { topic: "q".into(), key: record.key, payload: record.payload, headers: record.headers }
    }

    #[test]
    fn a_header_and_a_property_of_one_name_both_survive() {
        let mut table = FieldTable::default();
        table.insert("message-id".into(), AMQPValue::LongString("header".into()));
        let sent = BasicProperties::default().with_message_id("property".into()).with_headers(table.clone());
        let copied = encode(&copy(received("", sent))).unwrap();
        assert_eq!(*copied.message_id(), Some("property".into()));
        assert_eq!(copied.headers().as_ref().unwrap().inner()["message-id"], table.inner()["message-id"]);
    }

    #[test]
    fn only_a_named_exchange_makes_the_routing_key_a_key() {
        assert_eq!(received("", BasicProperties::default()).key, None);
        let routed = received("shop", BasicProperties::default());
        assert_eq!(routed.key.as_deref(), Some(&b"route"[..]));
        assert_eq!(received("", encode(&copy(routed.clone())).unwrap()).key, routed.key);
    }

    proptest! {
        #[test]
        fn a_damaged_table_of_types_costs_only_the_types(table: Vec<u8>, value: Vec<u8>) {
            let header = Header { name: (*b"n").into(), value: Some(value.clone().into()) };
            let headers = vec![header, Header::text(TYPED, &STANDARD.encode(table))];
            let back = received("", encode(&copy(Record { headers, ..Record::default() })).unwrap());
            prop_assert_eq!(back.header("n"), Some(&value[..]));
        }
    }
}

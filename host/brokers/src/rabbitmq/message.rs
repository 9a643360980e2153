//! An AMQP message as a record, and back, with nothing lost on the way.
//!
//! Properties become headers. A header that is not a string shows as text, and keeps its type in
//! `amqp-typed`: base64 of an AMQP table of all such headers, after its length in four bytes.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::atomic::{AtomicI64, Ordering},
    time::SystemTime,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use weir_core::{Header, MESSAGE_ID_HEADER, Offset, Publish, Record, side::is_ours};

use super::amqp::{Content, Field, Properties, Property, Table, fields};

/// The default exchange has no use for a routing key but the queue's name.
const KEY: &[u8] = b"weir-key";
/// In Unix microseconds, and never the same twice in a process.
const WRITTEN: &str = "weir-written";
/// On a copy whose headers outgrow a frame: how many bytes at the start of the body are their table.
const PACKED: &str = "weir-packed";
/// On a copy in a queue of saved messages.
pub const SAVED: &str = "weir-saved";
const TYPED: &str = "amqp-typed";
/// How often a quorum queue has taken a message back. From 4.3 the second leaves some of those out.
const RETURN_COUNTS: [&str; 2] = ["x-acquired-count", "x-delivery-count"];
/// The broker would send a copy to each queue that these name, so they travel under another name.
const DISGUISES: [(&[u8], &[u8]); 2] = [(b"CC", b"weir-cc"), (b"BCC", b"weir-bcc")];
const PERSISTENT: &[u8] = &[2];

/// Those that a copy gets back.
const TEXTS: [(&str, Property); 7] = [
    (MESSAGE_ID_HEADER, Property::MessageId),
    ("correlation-id", Property::CorrelationId),
    ("content-type", Property::ContentType),
    ("content-encoding", Property::ContentEncoding),
    ("reply-to", Property::ReplyTo),
    ("app-id", Property::AppId),
    ("amqp-type", Property::Type),
];
/// These stay headers. The broker would delete a copy that expires, and refuse one in another user's name.
const DROPPED_TEXTS: [(&str, Property); 2] =
    [("amqp-expiration", Property::Expiration), ("amqp-user-id", Property::UserId)];
const NUMBERS: [(&str, Property); 2] =
    [("amqp-priority", Property::Priority), ("amqp-timestamp", Property::Timestamp)];

pub struct Decoded {
    /// Its offset is for the caller to set.
    pub record: Record,
    /// When Weir wrote it, if it did.
    pub written_us: Option<i64>,
}

/// A header that is never packed.
pub fn outer_header<'a>(content: &'a Content, name: &str) -> Option<Field<'a>> {
    let table = content.parts().2.get(Property::Headers)?;
    fields(table).filter(|(found, _)| *found == name.as_bytes()).last().map(|(_, value)| value)
}

/// `None` unless a quorum queue has counted.
pub fn return_count(content: &Content) -> Option<u64> {
    RETURN_COUNTS.iter().filter_map(|name| outer_header(content, name)?.integer()?.try_into().ok()).max()
}

pub fn decode(mut content: Content, key_header: Option<&str>) -> Decoded {
    let packed = outer_header(&content, PACKED).and_then(|bytes| usize::try_from(bytes.integer()?).ok());
    let mut body = std::mem::take(&mut content.body);
    let packed = packed.filter(|bytes| *bytes <= body.len()).map(|bytes| Vec::from_iter(body.drain(..bytes)));
    let (exchange, routing_key, properties) = content.parts();
    let table = packed.as_deref().or(properties.get(Property::Headers)).unwrap_or_default();

    let header =
        |name: &str, value: &[u8]| Header { name: name.as_bytes().into(), value: Some(value.into()) };
    let text = |(name, property): &(&str, Property)| Some(header(name, properties.get(*property)?));
    let number = |(name, property): &(&str, Property)| {
        Some(Header::text(name, &properties.number(*property)?.to_string()))
    };
    let mut headers = Vec::from_iter(TEXTS.iter().chain(&DROPPED_TEXTS).filter_map(text));
    headers.extend(NUMBERS.iter().filter_map(number));

    let (mut own_key, mut written_us, mut typed) = (None, None, Table::default());
    for (name, value) in BTreeMap::from_iter(fields(table)) {
        let name = DISGUISES.iter().find(|(_, worn)| *worn == name).map_or(name, |(bare, _)| bare);
        if name == KEY {
            own_key = value.shown().map(Box::from);
        } else if name == WRITTEN.as_bytes() {
            written_us = value.integer();
        } else if !is_one_of(name, &RETURN_COUNTS) && !is_one_of(name, &[TYPED, SAVED]) {
            if (!value.is_plain() || property_named(name).is_some()) && value.is_readable() {
                typed.put(name, value);
            }
            headers.push(Header { name: name.into(), value: value.shown().map(Box::from) });
        }
    }
    if !typed.bytes().is_empty() {
        let length = (typed.bytes().len() as u32).to_be_bytes();
        headers.push(Header::text(TYPED, &STANDARD.encode([&length, typed.bytes()].concat())));
    }
    let is_routed = !exchange.is_empty();
    if is_routed {
        headers.extend([header("amqp-exchange", exchange), header("amqp-routing-key", routing_key)]);
    }

    let sent_ms = properties
        .number(Property::Timestamp)
        .and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1000));
    let timestamp_ms = written_us.map(|us| us / 1000).or(sent_ms).unwrap_or(-1);
    let mut record = Record {
        offset: Offset(0),
        timestamp_ms,
        key: None,
        payload: Some(body.into()),
        headers,
        decoded: None,
    };
    record.key = match key_header {
        Some(name) => record.header(name).map(Into::into).or(own_key),
        None => own_key.or_else(|| (is_routed && !routing_key.is_empty()).then(|| routing_key.into())),
    };
    Decoded { record, written_us }
}

/// The properties and the body. The error says why AMQP cannot carry this record.
pub fn encode(record: &Publish, most_property_bytes: usize) -> Result<(Vec<u8>, Cow<'_, [u8]>), String> {
    let last = |name: &str| record.headers.iter().rfind(|it| *it.name == *name.as_bytes())?.value.as_deref();
    let typed = last(TYPED).and_then(|text| STANDARD.decode(text).ok()).unwrap_or_default();
    let typed = BTreeMap::from_iter(fields(typed.get(4..).unwrap_or_default()));

    let (mut set, mut headers) = (Vec::new(), BTreeMap::new());
    // Of several with one name the last counts, and is the header where the one before it is the property.
    for Header { name, value } in record.headers.iter().rev() {
        if name.len() > u8::MAX.into() {
            return Err("a header's name must have at most 255 bytes".into());
        }
        let (name, value) = (&**name, value.as_deref());
        let worn = DISGUISES.iter().find(|(bare, _)| *bare == name).map_or(name, |(_, worn)| worn);
        let is_free =
            !headers.contains_key(worn) && name != KEY && !is_one_of(name, &[WRITTEN, TYPED, PACKED]);
        let original =
            typed.get(name).filter(|it| is_free && it.is_readable() && it.shown().as_deref() == value);
        let property = property_named(name).filter(|property| set.iter().all(|(other, _)| other != property));
        if let Some(original) = original {
            headers.insert(worn, *original);
        } else if let Some(filled) = property.and_then(|property| Some((property, fitted(property, value?)?)))
        {
            set.push(filled);
        } else if is_free {
            headers.insert(worn, value.map_or(Field::VOID, Field::string));
        }
    }
    headers.extend(record.key.as_deref().map(|key| (KEY, Field::string(key))));
    let mut table = Table::default().with_integer(WRITTEN, unique_microsecond());
    headers.into_iter().for_each(|(name, value)| table.put(name, value));

    let with = |table: &Table| {
        let mut properties = Properties::default();
        set.iter().for_each(|(property, bytes)| properties.set(*property, bytes));
        properties.set(Property::DeliveryMode, PERSISTENT);
        properties.set(Property::Headers, table.bytes());
        properties.write()
    };
    let (properties, payload) = (with(&table), record.payload.as_deref().unwrap_or_default());
    if properties.len() <= most_property_bytes {
        return Ok((properties, payload.into()));
    }
    // Only Weir can unpack it.
    if last(SAVED).is_none() && !record.headers.iter().any(is_ours) {
        let bytes = properties.len();
        return Err(format!(
            "its key and headers take {bytes} bytes, and the broker's `frame_max` allows {most_property_bytes}"
        ));
    }
    let mut outer = Table::default().with_integer(PACKED, table.bytes().len() as i64);
    last(SAVED).into_iter().for_each(|stamp| outer.put(SAVED, Field::string(&stamp[..stamp.len().min(100)])));
    Ok((with(&outer), [table.bytes(), payload].concat().into()))
}

fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|other| other.as_bytes() == name)
}

fn property_named(name: &[u8]) -> Option<Property> {
    TEXTS.iter().chain(&NUMBERS).find(|(known, _)| known.as_bytes() == name).map(|(_, property)| *property)
}

/// `None` unless the value fits the property. Bytes that are not text stay a header, which any client can read.
fn fitted(property: Property, value: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(value).ok().filter(|text| text.len() <= u8::MAX.into())?;
    Some(match property {
        Property::Priority => vec![text.parse().ok()?],
        Property::Timestamp => text.parse::<u64>().ok()?.to_be_bytes().into(),
        _ => value.into(),
    })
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

    const FRAME: usize = 8192;

    fn received(exchange: &str, properties: Properties) -> Record {
        decode(Content::new(exchange.as_bytes(), b"route", &properties.write(), b"body".to_vec()), None)
            .record
    }

    fn with_headers(table: &Table) -> Properties<'_> {
        let mut properties = Properties::default();
        properties.set(Property::Headers, table.bytes());
        properties
    }

    fn copy(record: Record) -> Result<Content, String> {
        let copy =
            Publish { topic: "q".into(), key: record.key, payload: record.payload, headers: record.headers };
        let (properties, body) = encode(&copy, FRAME)?;
        assert!(properties.len() <= FRAME);
        Ok(Content::new(b"", b"q", &properties, body.into_owned()))
    }

    fn copied(record: Record) -> Record {
        decode(copy(record).unwrap(), None).record
    }

    #[test]
    fn a_header_and_a_property_of_one_name_both_survive() {
        let table = Table::default().with_text("message-id", "header");
        let mut sent = with_headers(&table);
        sent.set(Property::MessageId, b"property");
        let copy = copy(received("", sent)).unwrap();
        assert_eq!(copy.parts().2.get(Property::MessageId), Some(&b"property"[..]));
        assert_eq!(outer_header(&copy, "message-id"), Some(Field::string(b"header")));
    }

    #[test]
    fn only_a_named_exchange_makes_the_routing_key_a_key() {
        assert_eq!(received("", Properties::default()).key, None);
        let routed = received("shop", Properties::default());
        assert_eq!(routed.key.as_deref(), Some(&b"route"[..]));
        assert_eq!(copied(routed.clone()).key, routed.key);
    }

    #[test]
    fn a_header_that_nests_too_deeply_to_show_keeps_its_bytes() {
        let nest = |inner: Table, _| Table::default().with_table("t", &inner);
        let inner = (0..500).fold(Table::default(), nest);
        let record = received("", with_headers(&nest(inner.clone(), 0)));
        assert_eq!(record.header("t"), Some(inner.bytes()));
        assert_eq!(copied(record).header("t"), Some(inner.bytes()));
    }

    #[test]
    fn headers_that_outgrow_a_frame_travel_in_the_body_of_weirs_own_copies_only() {
        let mut record =
            received("shop", with_headers(&Table::default().with_text("long", &"x".repeat(FRAME))));
        assert!(copy(record.clone()).is_err_and(|why| why.contains("frame_max")));
        record.headers.push(Header::text("weir-reason", "no"));
        let back = copied(record.clone());
        assert_eq!((&back.key, &back.payload), (&record.key, &record.payload));
        assert!(record.headers.iter().all(|header| back.headers.contains(header)));
    }

    proptest! {
        #[test]
        fn a_damaged_table_of_types_costs_only_the_types(table: Vec<u8>, value: Vec<u8>) {
            let header = Header { name: (*b"n").into(), value: Some(value.clone().into()) };
            let headers = vec![header, Header::text(TYPED, &STANDARD.encode(table))];
            let back = copied(Record { headers, ..Record::default() });
            prop_assert_eq!(back.header("n"), Some(&value[..]));
        }

        #[test]
        fn any_bytes_are_a_message_whose_copy_has_the_same_key_and_body(properties: Vec<u8>, key: Vec<u8>) {
            let record = decode(Content::new(b"shop", &key, &properties, b"body".to_vec()), None).record;
            let back = copied(record.clone());
            prop_assert_eq!((back.key, back.payload), (record.key, record.payload));
        }
    }
}

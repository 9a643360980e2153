//! A stored message as a record, and a record as a message to send.
//!
//! Properties become headers. A header that a property cannot carry, or that the broker would take as
//! an order, travels in `weir-escaped`: a JSON list of names and values in base64.

use std::io::{self, Read};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use bytes::{Buf, Bytes};
use weir_core::{Header, Offset, Publish, Record};

use super::frame::{Fault, counted, split};

pub const KEYS: &str = "KEYS";
const UNIQUE_KEY: &str = "UNIQ_KEY";
/// A FIFO message's group.
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
/// Marks a copy that keeps a message past the retention. `renewal.rs` describes it.
pub const RENEWS: &str = "weir-renews";
const ESCAPED: &str = "weir-escaped";
/// Stands in `weir-escaped` for the key, where that is not text.
const KEY: &str = "weir-key";
/// Says why a payload is still compressed.
const UNDECODED: &str = "weir-undecoded";
/// What Weir or the broker notes for itself or acts on, by name and by prefix: delays, transactions, other destinations.
const RESERVED: [&str; 17] = [
    RENEWS,
    "WAIT",
    "DELAY",
    "RETRY_TOPIC",
    "PGROUP",
    "CLUSTER",
    "MSG_REGION",
    "TRACE_ON",
    "MIN_OFFSET",
    "MAX_OFFSET",
    "MSG_TYPE",
    "RECONSUME_TIME",
    "MAX_RECONSUME_TIMES",
    "TRANSFER_FLAG",
    "DUP_INFO",
    "REDIRECT",
    "1ST_POP_TIME",
];
const RESERVED_PREFIXES: [&str; 7] = ["__", "TIMER_", "REAL_", "TRAN_", "TRANSACTION_", "INNER_", "POP_"];
const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;
/// The broker takes 32,767, and adds some of its own.
const MAX_PROPERTY_BYTES: usize = 32_000;
const MAX_INFLATED_BYTES: usize = 64 << 20;

const LONG_TOPIC_MAGIC: i32 = -626_843_477;
const COMPRESSED: i32 = 1;
const BORN_ON_IPV6: i32 = 1 << 4;
const STORED_ON_IPV6: i32 = 1 << 5;
const METHOD: i32 = 7 << 8;
const LZ4: i32 = 1 << 8;
const ZSTD: i32 = 2 << 8;
pub const ZLIB_COMPRESSED: i32 = COMPRESSED | 3 << 8;

/// A message as the broker has it. It shares the memory of the answer that brought it.
pub struct Stored {
    pub offset: Offset,
    /// The time that its producer named.
    pub born_ms: i64,
    pub stored_ms: i64,
    /// The flags that say how the body is compressed.
    pub compression: i32,
    pub body: Bytes,
    pub topic: Bytes,
    pub queue_id: i32,
    properties: Bytes,
}

/// A record whose payload may still be compressed.
pub struct Packed {
    pub record: Record,
    compression: i32,
}

/// What a copy says of the message that it replaces.
#[derive(Debug, PartialEq, Eq)]
pub struct Renewal {
    pub replaces: Offset,
    pub first_stored_ms: i64,
}

impl Stored {
    pub fn all_in(answer: Bytes) -> Result<Vec<Self>, Fault> {
        let (mut rest, mut all) = (&answer[..], Vec::new());
        while !rest.is_empty() {
            let next = Self::parse(&answer, &mut rest);
            all.push(next.ok_or_else(|| Fault::new("the broker sent a damaged message"))?);
        }
        Ok(all)
    }

    fn parse(answer: &Bytes, rest: &mut &[u8]) -> Option<Self> {
        let length = rest.try_get_u32().ok()?.checked_sub(4)?;
        let message = &mut split(rest, length as usize)?;
        let magic = message.try_get_i32().ok()?;
        let _checksum = split(message, 4)?;
        let queue_id = message.try_get_i32().ok()?;
        let _producers_flag = split(message, 4)?;
        let offset = Offset(message.try_get_i64().ok()?);
        let _place_in_the_commit_log = split(message, 8)?;
        let flags = message.try_get_i32().ok()?;
        let host_bytes = |ipv6| if flags & ipv6 == 0 { 8 } else { 20 };
        let born_ms = message.try_get_i64().ok()?;
        let _born_where = split(message, host_bytes(BORN_ON_IPV6))?;
        let stored_ms = message.try_get_i64().ok()?;
        let _stored_where_retries_and_transaction = split(message, host_bytes(STORED_ON_IPV6) + 12)?;
        let body = counted::<4>(message)?;
        let topic = if magic == LONG_TOPIC_MAGIC { counted::<2>(message)? } else { counted::<1>(message)? };
        let [body, topic, properties] = [body, topic, counted::<2>(message)?].map(|it| answer.slice_ref(it));
        let compression = if flags & COMPRESSED == 0 { 0 } else { flags & (COMPRESSED | METHOD) };
        Some(Self { offset, born_ms, stored_ms, compression, body, topic, queue_id, properties })
    }

    pub fn properties(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.properties.split(|byte| *byte == VALUE_END).filter_map(|property| {
            let middle = property.iter().position(|byte| *byte == NAME_END)?;
            Some((&property[..middle], &property[middle + 1..]))
        })
    }

    pub fn property(&self, name: &str) -> Option<&[u8]> {
        self.properties().filter(|(found, _)| *found == name.as_bytes()).last().map(|(_, value)| value)
    }

    /// Its timestamp is when the broker first stored it.
    pub fn packed(&self, key_header: Option<&str>) -> Packed {
        let (mut headers, mut sharding_key, mut timestamp_ms) = (Vec::new(), None, self.stored_ms);
        for (name, value) in self.properties() {
            match name {
                _ if name == SHARDING_KEY.as_bytes() => sharding_key = Some(value.into()),
                _ if name == ESCAPED.as_bytes() => headers.extend(unescape(value).unwrap_or_default()),
                _ if name == RENEWS.as_bytes() => {
                    timestamp_ms = Renewal::of(self).map_or(timestamp_ms, |it| it.first_stored_ms)
                }
                _ if is_reserved(name) => {}
                _ => {
                    let value = if name == KEYS.as_bytes() { own_keys(self) } else { Some(value) };
                    headers
                        .extend(value.map(|value| Header { name: name.into(), value: Some(value.into()) }));
                }
            }
        }
        let escaped_key = headers.extract_if(.., |header| *header.name == *KEY.as_bytes()).last();
        let own_key = escaped_key.and_then(|header| header.value).or(sharding_key);
        let payload = Some(self.body[..].into());
        let mut record =
            Record { offset: self.offset, timestamp_ms, key: None, payload, headers, decoded: None };
        record.key = match key_header {
            Some(name) => record.header(name).map(Into::into).or(own_key),
            None => own_key.or_else(|| record.header(KEYS).map(Into::into)),
        };
        Packed { record, compression: self.compression }
    }

    pub fn record(&self, key_header: Option<&str>) -> Record {
        self.packed(key_header).unpack()
    }
}

impl Renewal {
    /// `None` also for a copy that some other program has carried to another queue.
    pub fn of(stored: &Stored) -> Option<Self> {
        let mut words = str::from_utf8(stored.property(RENEWS)?).ok()?.split(' ');
        words.next().filter(|named| *named == place(stored))?;
        let replaces = Offset(words.next()?.parse().ok()?);
        Some(Self { replaces, first_stored_ms: words.next()?.parse().ok()? })
    }
}

/// `KEYS` as the first message had it.
pub fn own_keys(stored: &Stored) -> Option<&[u8]> {
    let keys = stored.property(KEYS)?;
    match stored.property(RENEWS).and_then(|_| keys.strip_suffix(index_key(stored.queue_id).as_bytes())) {
        Some(before) => before.strip_suffix(b" "),
        None => Some(keys),
    }
}

/// The topic and queue, as [`RENEWS`] names them.
pub fn place(stored: &Stored) -> String {
    format!("{}/{}", String::from_utf8_lossy(&stored.topic), stored.queue_id)
}

/// The key under which the broker finds the copies in a queue.
pub fn index_key(queue_id: i32) -> String {
    format!("{RENEWS}-{queue_id}")
}

impl Packed {
    /// Inflates the payload now, if that makes it no larger than this.
    pub fn unpack_within(&mut self, most_bytes: usize) {
        let _ = self.inflate(most_bytes.min(MAX_INFLATED_BYTES));
    }

    pub fn unpack(mut self) -> Record {
        if let Err(error) = self.inflate(MAX_INFLATED_BYTES) {
            self.record.headers.push(Header::text(UNDECODED, &error.to_string()));
        }
        self.record
    }

    fn inflate(&mut self, most_bytes: usize) -> io::Result<()> {
        let body = self.record.payload.as_deref().unwrap_or_default();
        let inflater: Box<dyn Read> = match self.compression & METHOD {
            _ if self.compression == 0 => return Ok(()),
            LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
            ZSTD => Box::new(zstd::Decoder::new(body)?),
            _ => Box::new(flate2::read::ZlibDecoder::new(body)),
        };
        let mut payload = Vec::new();
        if inflater.take(most_bytes as u64 + 1).read_to_end(&mut payload)? > most_bytes {
            return Err(io::Error::other(format!("it inflates to more than {} MiB", most_bytes >> 20)));
        }
        (self.record.payload, self.compression) = (Some(payload.into()), 0);
        Ok(())
    }
}

/// One property, as it travels.
pub fn property(name: &str, value: &str) -> String {
    format!("{name}{}{value}{}", char::from(NAME_END), char::from(VALUE_END))
}

/// The error says why the broker cannot carry this record.
pub fn properties(record: &Publish) -> Result<String, String> {
    fn text(bytes: &[u8]) -> Option<&str> {
        str::from_utf8(bytes)
            .ok()
            .filter(|text| !text.is_empty() && !text.contains([NAME_END, VALUE_END].map(char::from)))
    }
    let key = record.key.clone().map(|key| Header { name: KEY.as_bytes().into(), value: Some(key) });
    let given = record.headers.iter().filter(|header| *header.name != *KEY.as_bytes());
    // A property's name is unique, and of several headers the last counts.
    let (mut plain, mut escaped) = (std::collections::BTreeMap::new(), Vec::new());
    for header in given.chain(&key) {
        match (text(&header.name), header.value.as_deref().and_then(text)) {
            (Some(KEY), Some(key)) => _ = plain.insert(SHARDING_KEY, key),
            (Some(name), Some(value)) if name != ESCAPED && !is_reserved(name.as_bytes()) => {
                plain.insert(name, value);
            }
            _ => escaped.push((
                STANDARD.encode(&header.name),
                header.value.as_ref().map(|value| STANDARD.encode(value)),
            )),
        }
    }
    let (list, unique) = (serde_json::json!(escaped).to_string(), format!("{:032X}", fastrand::u128(..)));
    plain.extend((!escaped.is_empty()).then_some((ESCAPED, list.as_str())));
    plain.entry(UNIQUE_KEY).or_insert(&unique);
    let properties: String = plain.iter().map(|(name, value)| property(name, value)).collect();
    match properties.len() {
        bytes if bytes > MAX_PROPERTY_BYTES => Err(format!(
            "its key and headers take {bytes} bytes, and RocketMQ has room for {MAX_PROPERTY_BYTES}"
        )),
        _ => Ok(properties),
    }
}

fn unescape(list: &[u8]) -> Option<Vec<Header>> {
    let bytes = |text: String| STANDARD.decode(text).ok().map(Vec::into_boxed_slice);
    let pairs: Vec<(String, Option<String>)> = serde_json::from_slice(list).ok()?;
    pairs
        .into_iter()
        .map(|(name, value)| Some(Header { name: bytes(name)?, value: value.and_then(bytes) }))
        .collect()
}

pub fn is_reserved(name: &[u8]) -> bool {
    RESERVED.iter().any(|reserved| name == reserved.as_bytes())
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

#[cfg(test)]
pub mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;

    use super::*;

    /// In queue 0 of the topic `t`.
    pub fn stored(flags: i32, body: &[u8], properties: &str) -> Vec<u8> {
        let mut rest = vec![0; 32];
        rest.put_i32(flags);
        rest.put_bytes(0, 44);
        rest.put_u32(body.len() as u32);
        rest.put_slice(body);
        rest.put_slice(b"\x01t");
        rest.put_u16(properties.len() as u16);
        rest.put_slice(properties.as_bytes());
        [&(rest.len() as u32 + 4).to_be_bytes()[..], &rest].concat()
    }

    pub fn parsed(stored: Vec<u8>) -> Stored {
        Stored::all_in(stored.into()).unwrap().remove(0)
    }

    #[test]
    fn a_payload_stays_compressed_until_there_is_room_for_it() {
        let body = zstd::encode_all(&[7; 5000][..], 0).unwrap();
        let mut packed = parsed(stored(COMPRESSED | ZSTD, &body, "")).packed(None);
        packed.unpack_within(4999);
        assert_eq!(packed.record.payload.as_deref(), Some(&body[..]));
        assert_eq!(packed.unpack().payload.as_deref(), Some(&[7; 5000][..]));
    }

    #[test]
    fn a_payload_that_does_not_inflate_is_handed_on_as_it_is() {
        let record = parsed(stored(ZLIB_COMPRESSED, b"not zlib", "")).record(None);
        assert_eq!(record.payload.as_deref(), Some(&b"not zlib"[..]));
        assert!(record.header(UNDECODED).is_some());
    }

    proptest! {
        #[test]
        fn any_key_and_header_survive_and_none_gives_the_broker_an_order(
            key: Option<Vec<u8>>,
            name in prop_oneof![any::<Vec<u8>>(), Just(b"INNER_MULTI_DISPATCH".to_vec()), Just(ESCAPED.into()), Just(b"a".to_vec())],
            value in prop_oneof![any::<Option<Vec<u8>>>(), Just(Some(b"text".to_vec()))],
        ) {
            let header = Header { name: name.into(), value: value.map(Into::into) };
            let sent = Publish { topic: "t".into(), key: key.map(Into::into), payload: None, headers: vec![header.clone()] };
            let properties = properties(&sent).unwrap();
            prop_assert!(!properties.contains("INNER_"));
            let back = parsed(stored(0, b"", &properties)).record(None);
            prop_assert_eq!(back.key, sent.key);
            prop_assert!(back.headers.contains(&header));
        }

        #[test]
        fn a_damaged_message_never_panics(flags: i32, body: Vec<u8>, at: usize, noise: u8) {
            let mut message = stored(flags, &body, "a\u{1}b\u{2}weir-escaped\u{1}[[\"YQ==\",null]]\u{2}");
            let at = at % message.len();
            message[at] = noise;
            for stored in Stored::all_in(message.into()).unwrap_or_default() {
                prop_assert!(stored.record(None).payload.is_some());
            }
        }
    }
}

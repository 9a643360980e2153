//! A message as a CloudEvent. One that is a CloudEvent already keeps its attributes, and gains those that it lacks.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json, value::RawValue};
use weir_sdk::{Header, Message};

use crate::Settings;

/// In Kafka's binding, and in AMQP's two spellings.
const PREFIXES: [&str; 3] = ["ce_", "cloudEvents_", "cloudEvents:"];
const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
pub const CONTENT_TYPE: &str = "datacontenttype";
/// RFC 3339 ends with the year 9999.
const LATEST_MS: u64 = 253_402_300_799_999;

pub struct Event<'a> {
    pub attributes: Vec<(Cow<'a, str>, Attribute<'a>)>,
    pub data: Data<'a>,
}

pub enum Attribute<'a> {
    Text(Cow<'a, str>),
    /// A number or a boolean, which JSON has without quotes.
    Bare(Cow<'a, str>),
}

pub enum Data<'a> {
    None,
    /// Known to be valid.
    Json(&'a str),
    Bytes(Cow<'a, [u8]>),
}

impl Attribute<'_> {
    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Bare(text)) = self;
        text
    }
}

impl Data<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::None => &[],
            Self::Json(json) => json.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl<'a> Event<'a> {
    pub fn of(message: &'a Message, settings: &'a Settings) -> Self {
        let from_headers = Self::in_headers(message);
        let has_own_headers = from_headers.is_some();
        let mut event = from_headers
            .or_else(|| Self::in_payload(message))
            .unwrap_or_else(|| Self::new(message, settings));
        event.add_origin(message);
        let is_passed_on = |header: &&Header| {
            let is_used = header.name.eq_ignore_ascii_case("content-type")
                || has_own_headers && attribute_in(header).is_some();
            !is_used && !header.name.starts_with("weir-")
        };
        if let Some(headers) = headers_as_json(message.headers.iter().filter(is_passed_on)) {
            event.add("headers", headers);
        }
        event
    }

    pub fn id(&self) -> &str {
        self.get("id").unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, value)| value.text())
    }

    fn new(message: &'a Message, settings: &'a Settings) -> Self {
        let mut event = Self::carrying(message, settings.content_type.as_deref());
        event.add("specversion", "1.0");
        event.add("id", message.id.to_string());
        event.add("source", settings.source.as_deref().map_or_else(|| source_of(&message.topic), Cow::from));
        event.add("type", settings.r#type.as_deref().unwrap_or("weir.message"));
        if let Ok(millis @ ..=LATEST_MS) = u64::try_from(message.timestamp_ms) {
            event.add(
                "time",
                humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string(),
            );
        }
        event
    }

    /// With the payload as its data, and no attribute but the type of that.
    fn carrying(message: &'a Message, usual_type: Option<&'a str>) -> Self {
        let mut event = Self { attributes: Vec::with_capacity(14), data: Data::None };
        let Some(payload) = message.payload.as_deref() else { return event };
        let json =
            str::from_utf8(payload).ok().filter(|text| serde_json::from_str::<&RawValue>(text).is_ok());
        // A producer that says Avro or Protobuf does not know that the host has made JSON of it.
        let is_outdated =
            |name: &&str| json.is_some() && (name.contains("avro") || name.contains("protobuf"));
        let content_type =
            content_type_of(message).filter(|name| !is_outdated(name)).or(usual_type).unwrap_or(match json {
                Some(_) => "application/json",
                None if str::from_utf8(payload).is_ok() => "text/plain; charset=utf-8",
                None => "application/octet-stream",
            });
        event.data = json.filter(|_| is_json(content_type)).map_or(Data::Bytes(payload.into()), Data::Json);
        event.add(CONTENT_TYPE, content_type);
        event
    }

    /// Binary mode.
    fn in_headers(message: &'a Message) -> Option<Self> {
        let found: BTreeMap<_, _> = message.headers.iter().filter_map(attribute_in).collect();
        let mut event =
            REQUIRED.iter().all(|name| found.contains_key(name)).then(|| Self::carrying(message, None))?;
        found.into_iter().for_each(|(name, value)| event.add(name, value));
        Some(event)
    }

    /// Structured mode. Producers often leave out the header that would say so.
    fn in_payload(message: &'a Message) -> Option<Self> {
        let text = str::from_utf8(message.payload()).ok().filter(|text| text.contains("\"specversion\""))?;
        let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
        let (data, base64) = (members.remove("data"), members.remove("data_base64"));
        let mut event = Self { attributes: Vec::new(), data: Data::None };
        for (name, value) in members.into_iter().filter(|(_, value)| value.get() != "null") {
            let value = match value.get().bytes().next()? {
                // Then it is not an event, and goes whole as the data of one.
                _ if !is_attribute_name(&name) => return None,
                b'{' | b'[' => return None,
                b'"' => Attribute::Text(serde_json::from_str::<String>(value.get()).ok()?.into()),
                _ => Attribute::Bare(value.get().into()),
            };
            event.attributes.push((name.into(), value));
        }
        let as_text = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok();
        event.data = match (data.filter(|data| data.get() != "null"), base64.and_then(as_text)) {
            (Some(data), _) if event.get(CONTENT_TYPE).is_none_or(is_json) => {
                event.add(CONTENT_TYPE, "application/json");
                Data::Json(data.get())
            }
            (Some(data), _) => {
                Data::Bytes(as_text(data).unwrap_or_else(|| data.get().to_owned()).into_bytes().into())
            }
            (None, Some(base64)) => Data::Bytes(STANDARD.decode(base64).ok()?.into()),
            (None, None) => Data::None,
        };
        REQUIRED.iter().all(|name| event.get(name).is_some_and(|value| !value.is_empty())).then_some(event)
    }

    fn add_origin(&mut self, message: &'a Message) {
        if let Some(key) =
            message.key.as_deref().filter(|key| !key.is_empty() && self.get("partitionkey").is_none())
        {
            match str::from_utf8(key).ok().filter(|text| !text.contains(char::is_control)) {
                Some(text) => self.add("partitionkey", text),
                None => {
                    self.add("partitionkey", STANDARD.encode(key));
                    self.add("keyencoding", "base64");
                }
            }
        }
        self.add("topic", &*message.topic);
        if let Some(position) = message.position {
            self.insert("partition", Attribute::Bare(position.partition.to_string().into()));
            // Text, since an attribute's integers have 32 bits.
            self.add("offset", position.offset.to_string());
        }
        self.insert("attempt", Attribute::Bare(message.attempt.to_string().into()));
        if message.payload.is_none() {
            self.insert("tombstone", Attribute::Bare("true".into()));
        }
    }

    fn add(&mut self, name: &'a str, text: impl Into<Cow<'a, str>>) {
        self.insert(name, Attribute::Text(text.into()));
    }

    fn insert(&mut self, name: &'a str, value: Attribute<'a>) {
        if self.get(name).is_none() {
            self.attributes.push((name.into(), value));
        }
    }
}

pub fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim_end();
    essence.ends_with("/json") || essence.ends_with("+json")
}

/// One that claims an event which the payload is not would make the service read it as one.
fn content_type_of(message: &Message) -> Option<&str> {
    let header = message.headers.iter().rfind(|header| header.name.eq_ignore_ascii_case("content-type"))?;
    let is_usable = |text: &&str| is_header_text(text) && !text.starts_with("application/cloudevents");
    str::from_utf8(header.value.as_deref()?).ok().filter(is_usable)
}

pub fn is_header_text(text: &str) -> bool {
    text.contains('/') && text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

fn attribute_in(header: &Header) -> Option<(&str, &str)> {
    let name = PREFIXES.iter().find_map(|prefix| header.name.strip_prefix(prefix))?;
    let value = str::from_utf8(header.value.as_deref()?).ok()?;
    (is_attribute_name(name) && !value.is_empty()).then_some((name, value))
}

fn is_attribute_name(name: &str) -> bool {
    !name.is_empty() && name != "data" && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// A queue's name may have characters that a URI may not.
fn source_of(topic: &str) -> Cow<'static, str> {
    const KEPT: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    format!("/topics/{}", percent_encoding::utf8_percent_encode(topic, KEPT)).into()
}

/// In one attribute, so that a producer's header can neither lose its spelling nor become one of the request's.
fn headers_as_json<'a>(headers: impl Iterator<Item = &'a Header>) -> Option<String> {
    let mut all = Map::new();
    for Header { name, value } in headers {
        let text = |bytes| {
            str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Value::from)
        };
        let value = value.as_deref().map_or(Value::Null, text);
        match all.get_mut(name) {
            None => drop(all.insert(name.clone(), value)),
            Some(Value::Array(values)) => values.push(value),
            Some(first) => *first = json!([first.take(), value]),
        }
    }
    (!all.is_empty()).then(|| Value::from(all).to_string())
}

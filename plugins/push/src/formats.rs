//! An event in HTTP's binary mode, and in the JSON format.

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use weir_sdk::Header;

use crate::event::{Attribute, CONTENT_TYPE, Data, Event, is_header_text, is_json};

/// What the HTTP binding says to encode, beside all that is not ASCII.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const USUAL_ATTRIBUTE_BYTES: usize = 320;

pub fn binary_headers(event: &Event) -> Vec<Header> {
    let headers = event.attributes.iter().map(|(name, value)| match value.text() {
        text if name == CONTENT_TYPE && is_header_text(text) => Header::new("content-type", text),
        text => Header::new(["ce-", name].concat(), utf8_percent_encode(text, ENCODED).to_string()),
    });
    headers.collect()
}

pub fn batch(events: &[Event]) -> Vec<u8> {
    let bytes = events.iter().map(|event| event.data.bytes().len() + USUAL_ATTRIBUTE_BYTES).sum();
    let mut json = Vec::with_capacity(bytes);
    for event in events {
        json.push(if json.is_empty() { b'[' } else { b',' });
        write_json(event, &mut json);
    }
    json.push(b']');
    json
}

pub fn write_json(event: &Event, json: &mut Vec<u8>) {
    let mut separator = b'{';
    let mut begin_member = |name: &str, json: &mut Vec<u8>| {
        // A name has only letters and digits.
        json.extend([std::mem::replace(&mut separator, b','), b'"']);
        json.extend_from_slice(name.as_bytes());
        json.extend_from_slice(b"\":");
    };
    for (name, value) in &event.attributes {
        begin_member(name, json);
        match value {
            Attribute::Text(text) => write_string(text, json),
            Attribute::Bare(text) => json.extend_from_slice(text.as_bytes()),
        }
    }
    let is_text = || event.get(CONTENT_TYPE).is_some_and(|name| name.starts_with("text/") && !is_json(name));
    match &event.data {
        Data::None => {}
        Data::Json(text) => {
            begin_member("data", json);
            json.extend_from_slice(text.as_bytes());
        }
        Data::Bytes(bytes) => {
            let text = str::from_utf8(bytes).ok().filter(|_| is_text());
            begin_member(if text.is_some() { "data" } else { "data_base64" }, json);
            write_string(&text.map_or_else(|| STANDARD.encode(bytes), str::to_owned), json);
        }
    }
    json.push(b'}');
}

fn write_string(text: &str, json: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    serde_json::to_writer(json, text).ok();
}

//! One line of a message file, as a person or `kcat -J` writes it.
//!
//! kcat puts a record's bytes into JSON strings as they are, UTF-8 or not. So a line is generic
//! over how its strings are read: as `Written` text, or as `Captured` bytes.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, de::IgnoredAny};
use weir_config::durations;
use weir_core::{BreakerState, Level, Mode, Priority};

use super::{
    bytes::{Base64, Bytes, Headers},
    expect::Expect,
    stubs::Stub,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "Text: Deserialize<'de> + Into<Bytes>")]
pub struct Line<Text> {
    pub name: Option<String>,
    pub key: Option<Text>,
    pub key_base64: Option<Base64>,
    pub payload: Option<Text>,
    pub payload_base64: Option<Base64>,
    pub headers: Option<Headers<Text>>,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// Milliseconds since the Unix epoch.
    pub ts: Option<i64>,
    pub age: Option<Span>,
    pub attempt: Option<NonZeroU32>,
    pub priority: Option<Priority>,
    pub pressure: Option<Pressure>,
    pub http: Option<Vec<Stub>>,
    pub expect: Option<Expect>,
    /// Only kcat writes these two.
    pub tstype: Option<IgnoredAny>,
    #[serde(rename = "broker")]
    _broker: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"level\": \"red\"}")]
pub struct Pressure {
    pub level: Level,
    pub mode: Mode,
    pub lag: u64,
    pub oldest_age: Option<Span>,
    pub breaker: BreakerState,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // In lower case, as in the configuration: "5M" is five minutes.
        let span = durations::parse(text.trim());
        span.map(Self).map_err(|_| format!("{text:?} is not a duration with its unit, such as \"30s\""))
    }
}

//! Requests and answers on the wire: a header of named fields, and a body.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, de::DeserializeOwned};

use crate::BrokerError;

pub mod code {
    pub const PULL: i16 = 11;
    pub const QUERY_BY_KEY: i16 = 12;
    pub const COMMITTED: i16 = 14;
    pub const COMMIT: i16 = 15;
    pub const CREATE_TOPIC: i16 = 17;
    pub const BROKER_SETTINGS: i16 = 26;
    pub const BROKER_FIGURES: i16 = 28;
    pub const OFFSET_AT_TIME: i16 = 29;
    pub const END_OFFSET: i16 = 30;
    pub const FIRST_OFFSET: i16 = 31;
    pub const HEARTBEAT: i16 = 34;
    pub const LEAVE: i16 = 35;
    pub const MEMBERS: i16 = 38;
    pub const LOCK: i16 = 41;
    pub const UNLOCK: i16 = 42;
    pub const ROUTE: i16 = 105;
    pub const CONNECTIONS: i16 = 203;
    pub const TOPICS: i16 = 206;
    pub const SEND: i16 = 310;
    pub const SEND_BATCH: i16 = 320;
    pub const COMMITTED_TOPICS: i16 = 343;
    pub const SUBSCRIPTION: i16 = 345;
    pub const TOPIC_SETTINGS: i16 = 351;
    pub const GROUP_SETTINGS: i16 = 352;
}

pub mod status {
    pub const SUCCESS: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const NOT_SUPPORTED: i32 = 3;
    pub const FLUSH_DISK_TIMEOUT: i32 = 10;
    pub const SLAVE_NOT_AVAILABLE: i32 = 11;
    pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
    pub const MESSAGE_ILLEGAL: i32 = 13;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const NOTHING_NEW: i32 = 19;
    pub const NOTHING_MATCHED: i32 = 20;
    pub const OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const NO_GROUP: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const NOBODY_ONLINE: i32 = 206;
}

const BINARY_HEADER: u32 = 1 << 24;
const IS_ANSWER: i32 = 1;
const LANGUAGE_RUST: u8 = 12;
/// The ordinal of 5.0.0 in the server's list of versions.
const VERSION: i16 = 413;

#[derive(Clone, Debug)]
pub struct Request {
    pub code: i16,
    /// Sorted, as a signature needs them.
    pub fields: BTreeMap<&'static str, String>,
    pub body: Bytes,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    pub code: i32,
    pub opaque: i32,
    flag: i32,
    pub remark: String,
    ext_fields: BTreeMap<String, String>,
    #[serde(skip)]
    pub body: Bytes,
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// `None` if the server did not answer.
    pub status: Option<i32>,
    pub detail: String,
    /// What an operator must do, if trying again will not help.
    pub advice: Option<String>,
}

impl Request {
    pub fn new(code: i16) -> Self {
        Self { code, fields: BTreeMap::new(), body: Bytes::new() }
    }

    /// An empty value is left out: the server would check the signature against the text `null`.
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        self.fields.extend(Some((name, value.to_string())).filter(|(_, value)| !value.is_empty()));
        self
    }

    pub fn carrying(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Without the length that goes before each frame.
    pub fn encode(&self, opaque: i32) -> Bytes {
        let mut fields = Vec::new();
        for (name, value) in &self.fields {
            fields.put_u16(name.len() as u16);
            fields.put_slice(name.as_bytes());
            fields.put_u32(value.len() as u32);
            fields.put_slice(value.as_bytes());
        }
        let mut header = Vec::new();
        header.put_i16(self.code);
        header.put_u8(LANGUAGE_RUST);
        header.put_i16(VERSION);
        // Then no flags, and an empty remark.
        [opaque, 0, 0, fields.len() as i32].into_iter().for_each(|number| header.put_i32(number));
        let length = BINARY_HEADER | (header.len() + fields.len()) as u32;
        [&length.to_be_bytes()[..], &header, &fields, &self.body].concat().into()
    }
}

impl Answer {
    /// `None` if it is damaged. A server may use either form of header, whichever it was asked in.
    pub fn decode(frame: Bytes) -> Option<Self> {
        let mut rest = &frame[..];
        let length = rest.try_get_u32().ok()?;
        let header = split(&mut rest, (length % BINARY_HEADER) as usize)?;
        let answer = if length >= BINARY_HEADER {
            Self::binary(header)?
        } else {
            serde_json::from_slice(header).ok()?
        };
        Some(Self { body: frame.slice_ref(rest), ..answer })
    }

    fn binary(mut header: &[u8]) -> Option<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = header.try_get_i16().ok()?.into();
        let _language_and_version = split(&mut header, 3)?;
        let (opaque, flag) = (header.try_get_i32().ok()?, header.try_get_i32().ok()?);
        let (remark, mut fields) = (text(counted::<4>(&mut header)?), counted::<4>(&mut header)?);
        let mut ext_fields = BTreeMap::new();
        while fields.has_remaining() {
            ext_fields.insert(text(counted::<2>(&mut fields)?), text(counted::<4>(&mut fields)?));
        }
        Some(Self { code, opaque, flag, remark, ext_fields, body: Bytes::new() })
    }

    /// Otherwise it is a request of the server's own, such as the news that the group has changed.
    pub fn is_answer(&self) -> bool {
        self.flag & IS_ANSWER != 0
    }

    pub fn succeeded(self) -> Result<Self, Fault> {
        if self.code == status::SUCCESS {
            return Ok(self);
        }
        let remark = self.remark.lines().next().unwrap_or_default();
        Err(Fault { status: Some(self.code), ..Fault::new(format!("{remark} (code {})", self.code)) })
    }

    pub fn field<T: FromStr>(&self, name: &str) -> Result<T, Fault> {
        self.ext_fields
            .get(name)
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| Fault::new(format!("the answer lacks `{name}`")))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Fault::new(format!("the answer is not that of RocketMQ 5: {error}")))
    }
}

impl Fault {
    pub fn new(detail: impl Into<String>) -> Self {
        Self { status: None, detail: detail.into(), advice: None }
    }

    /// `action` completes "cannot …".
    pub fn explain(&self, action: &str) -> BrokerError {
        let text = format!("cannot {action}: {}", self.detail);
        match (&self.advice, self.status) {
            (Some(advice), _) => BrokerError::Refused(format!("{text}; {advice}")),
            (_, Some(status::NO_GROUP)) => {
                BrokerError::Refused(format!("{text}; create the group with `mqadmin updateSubGroup`"))
            }
            (_, Some(status::INVALID_PARAMETER)) => BrokerError::Refused(text),
            _ => BrokerError::Unavailable(text),
        }
    }
}

pub fn split<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    bytes.split_off(..length)
}

/// Bytes whose number stands before them, in `WIDTH` bytes.
pub fn counted<'a, const WIDTH: usize>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_uint(WIDTH).ok()?;
    split(bytes, length as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_frame_that_is_cut_short_or_damaged_never_panics(value in ".+", cut: usize, at: usize, noise: u8) {
            let mut frame = Request::new(code::PULL).with("topic", &value).encode(7).to_vec();
            let whole = Answer::decode(frame.clone().into()).unwrap();
            prop_assert_eq!((whole.opaque, whole.field::<String>("topic").unwrap()), (7, value));
            prop_assert!(Answer::decode(frame[..cut % frame.len()].to_vec().into()).is_none());
            let at = at % frame.len();
            frame[at] = noise;
            Answer::decode(frame.into());
        }
    }
}

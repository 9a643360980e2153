//! A Kafka record as bytes. Header names are bytes too, which rust-rdkafka's safe API cannot carry.

use std::{ffi::CStr, ptr, slice};

use rdkafka::{
    Message,
    bindings::{rd_kafka_header_add, rd_kafka_header_get_all},
    message::{BorrowedHeaders, BorrowedMessage, Headers, OwnedHeaders},
    types::{RDKafkaHeaders, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR},
};

pub type Header = (Vec<u8>, Option<Vec<u8>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Left out, the key chooses.
    pub partition: Option<i32>,
    /// Left out, it is the time of sending. It is not read back.
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl Record {
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self { payload: Some(payload.into()), ..Self::default() }
    }

    pub fn keyed(key: impl Into<Vec<u8>>, payload: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..Self::new(payload) }
    }

    pub fn with_header(mut self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    pub fn in_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.payload.as_deref().unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> String {
        let value = self.headers.iter().find(|header| header.0 == name.as_bytes()).and_then(|h| h.1.as_ref());
        String::from_utf8_lossy(value.unwrap_or_else(|| panic!("no header {name}"))).into_owned()
    }

    pub(crate) fn of(message: &BorrowedMessage<'_>) -> Self {
        Self {
            partition: Some(message.partition()),
            timestamp_ms: None,
            key: message.key().map(<[u8]>::to_vec),
            payload: message.payload().map(<[u8]>::to_vec),
            headers: message.headers().map(read_headers).unwrap_or_default(),
        }
    }

    #[allow(unsafe_code, reason = "only librdkafka itself takes a name that is not UTF-8")]
    pub(crate) fn native_headers(&self) -> OwnedHeaders {
        let headers = OwnedHeaders::new();
        for (name, value) in &self.headers {
            let (value, len) = value.as_ref().map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
            // SAFETY: the list is alive and ours alone, and librdkafka copies both slices.
            let result = unsafe {
                let list = native(headers.as_borrowed());
                rd_kafka_header_add(list, name.as_ptr().cast(), name.len() as _, value.cast(), len as _)
            };
            assert_eq!(result, RD_KAFKA_RESP_ERR_NO_ERROR);
        }
        headers
    }
}

/// A `&BorrowedHeaders` is librdkafka's own pointer, cast.
fn native(headers: &BorrowedHeaders) -> *mut RDKafkaHeaders {
    ptr::from_ref(headers).cast_mut().cast()
}

#[allow(unsafe_code, reason = "rust-rdkafka panics on a name that is not UTF-8")]
fn read_headers(headers: &BorrowedHeaders) -> Vec<Header> {
    let read = |index| {
        let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success the name is a C string, and the value is null or `len` bytes long.
        // Both live as long as the list.
        unsafe {
            let result = rd_kafka_header_get_all(native(headers), index, &mut name, &mut value, &mut len);
            assert_eq!(result, RD_KAFKA_RESP_ERR_NO_ERROR);
            let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), len).to_vec());
            (CStr::from_ptr(name).to_bytes().to_vec(), value)
        }
    };
    (0..headers.count()).map(read).collect()
}

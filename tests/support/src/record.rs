//! A Kafka record as bytes. A header name that is not UTF-8 needs [`kafka_wire`](crate::kafka_wire).

use rdkafka::{
    Message,
    message::{self, BorrowedMessage, Headers, OwnedHeaders},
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
        let owned = |it: message::Header<&[u8]>| (it.key.as_bytes().to_vec(), it.value.map(<[u8]>::to_vec));
        Self {
            partition: Some(message.partition()),
            timestamp_ms: None,
            key: message.key().map(<[u8]>::to_vec),
            payload: message.payload().map(<[u8]>::to_vec),
            headers: message.headers().into_iter().flat_map(Headers::iter).map(owned).collect(),
        }
    }

    pub(crate) fn native_headers(&self) -> OwnedHeaders {
        self.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
            let key = str::from_utf8(name).expect("only `kafka_wire` writes a name that is not UTF-8");
            headers.insert(message::Header { key, value: value.as_deref() })
        })
    }
}

//! Reads the batches that `wit/packed.wit` describes.

use crate::{Header, Message, MessageId, Position, Priority};

const NONE: u32 = u32::MAX;
const PRIORITIES: [Priority; 4] =
    [Priority::Critical, Priority::Important, Priority::Normal, Priority::Background];

/// Shows each message in turn. They share one set of buffers, so a batch allocates only a few times.
pub fn unpack<T>(batch: &[u8], mut each: impl FnMut(&Message) -> T) -> Vec<T> {
    let (mut message, mut rest, mut results) = (blank(), Rest::new(batch), Vec::new());
    while !rest.0.is_empty() {
        rest.message(&mut message);
        results.push(each(&message));
    }
    results
}

pub fn blank() -> Message {
    Message {
        id: MessageId { high: 0, low: 0 },
        topic: String::new(),
        position: None,
        timestamp_ms: 0,
        key: None,
        payload: None,
        headers: Vec::new(),
        attempt: 0,
        priority: Priority::Critical,
    }
}

/// What is still unread.
pub struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    pub fn new(batch: &'a [u8]) -> Self {
        Self(batch)
    }

    /// Reads the next message into the buffers of an earlier one.
    pub fn message(&mut self, message: &mut Message) {
        message.id =
            MessageId { high: u64::from_le_bytes(self.array()), low: u64::from_le_bytes(self.array()) };
        message.timestamp_ms = i64::from_le_bytes(self.array());
        message.attempt = u32::from_le_bytes(self.array());
        let [priority, has_position] = self.array();
        message.priority = PRIORITIES[usize::from(priority)];
        let (partition, offset) = (i32::from_le_bytes(self.array()), i64::from_le_bytes(self.array()));
        message.position = (has_position == 1).then_some(Position { partition, offset });
        self.text(&mut message.topic);
        self.bytes(&mut message.key);
        self.bytes(&mut message.payload);
        let headers = u32::from_le_bytes(self.array()) as usize;
        message.headers.resize_with(headers, || Header { name: String::new(), value: None });
        for header in &mut message.headers {
            self.text(&mut header.name);
            self.bytes(&mut header.value);
        }
    }

    fn text(&mut self, text: &mut String) {
        let field = self.field().unwrap_or_default();
        if field != text.as_bytes() {
            String::from_utf8_lossy(field).as_ref().clone_into(text);
        }
    }

    fn bytes(&mut self, bytes: &mut Option<Vec<u8>>) {
        match self.field() {
            Some(field) => field.clone_into(bytes.get_or_insert_default()),
            None => *bytes = None,
        }
    }

    fn field(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array());
        (length != NONE).then(|| self.0.split_off(..length as usize).expect("the host packs whole fields"))
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (array, rest) = self.0.split_first_chunk().expect("the host packs whole messages");
        self.0 = rest;
        *array
    }
}

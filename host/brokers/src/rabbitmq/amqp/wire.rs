//! Frames, and the methods that they carry.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::Fault;

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
const END: u8 = 0xce;
/// What a frame takes beside its payload.
pub const FRAMING_BYTES: usize = 8;
/// Twice the largest message that a broker can be set to take.
pub const MAX_BYTES: usize = 1 << 30;

/// A class, and a method of it.
pub type MethodId = (u16, u16);

pub const CONNECTION_START: MethodId = (10, 10);
pub const CONNECTION_START_OK: MethodId = (10, 11);
pub const CONNECTION_TUNE: MethodId = (10, 30);
pub const CONNECTION_TUNE_OK: MethodId = (10, 31);
pub const CONNECTION_OPEN: MethodId = (10, 40);
pub const CONNECTION_OPEN_OK: MethodId = (10, 41);
pub const CONNECTION_CLOSE: MethodId = (10, 50);
pub const CONNECTION_CLOSE_OK: MethodId = (10, 51);
pub const CONNECTION_BLOCKED: MethodId = (10, 60);
pub const CONNECTION_UNBLOCKED: MethodId = (10, 61);
pub const CHANNEL_OPEN: MethodId = (20, 10);
pub const CHANNEL_CLOSE: MethodId = (20, 40);
pub const CHANNEL_CLOSE_OK: MethodId = (20, 41);
pub const QUEUE_DECLARE: MethodId = (50, 10);
pub const QUEUE_DELETE: MethodId = (50, 40);
pub const BASIC_QOS: MethodId = (60, 10);
pub const BASIC_CONSUME: MethodId = (60, 20);
pub const BASIC_CANCEL: MethodId = (60, 30);
pub const BASIC_PUBLISH: MethodId = (60, 40);
pub const BASIC_RETURN: MethodId = (60, 50);
pub const BASIC_DELIVER: MethodId = (60, 60);
pub const BASIC_ACK: MethodId = (60, 80);
pub const BASIC_NACK: MethodId = (60, 120);
pub const CONFIRM_SELECT: MethodId = (85, 10);
pub const TX_SELECT: MethodId = (90, 10);
pub const TX_COMMIT: MethodId = (90, 20);
pub const TX_COMMIT_OK: MethodId = (90, 21);

/// Reads a frame's payload into `payload`, and returns its type and channel. `frame_max` is not
/// checked, since the broker sends a message's properties in one frame whatever their size.
pub async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    payload: &mut Vec<u8>,
) -> Result<(u8, u16), Fault> {
    let mut head = [0; 7];
    stream.read_exact(&mut head).await?;
    let [kind, c0, c1, size @ ..] = head;
    let size = u32::from_be_bytes(size) as usize;
    if ![METHOD, HEADER, BODY, HEARTBEAT].contains(&kind) || size > MAX_BYTES {
        return Err(Fault::garbled());
    }
    payload.resize(size + 1, 0);
    stream.read_exact(payload).await?;
    match payload.pop() {
        Some(END) => Ok((kind, u16::from_be_bytes([c0, c1]))),
        _ => Err(Fault::garbled()),
    }
}

pub fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u16, payload: &[u8]) {
    out.push(kind);
    out.extend(channel.to_be_bytes());
    put_long(out, payload);
    out.push(END);
}

/// Cuts at 255 bytes.
pub fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    let length = u8::try_from(bytes.len()).unwrap_or(u8::MAX);
    out.push(length);
    out.extend(&bytes[..length.into()]);
}

pub fn put_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend((bytes.len() as u32).to_be_bytes());
    out.extend(bytes);
}

/// A method and its arguments, to be sent.
pub struct Method(Vec<u8>);

impl Method {
    /// Each request that Weir makes is answered by the method with the next number.
    pub fn answer(&self) -> Option<MethodId> {
        Cursor(&self.0).method().map(|(class, method)| (class, method + 1))
    }

    pub fn new((class, method): MethodId) -> Self {
        Self(Vec::with_capacity(32)).u16(class).u16(method)
    }

    /// Of a connection or a channel, with no complaint.
    pub fn close(id: MethodId) -> Self {
        Self::new(id).u16(200).short("done").u16(0).u16(0)
    }

    pub fn flags(mut self, flags: &[bool]) -> Self {
        self.0.push(flags.iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(*flag)));
        self
    }

    pub fn u16(mut self, number: u16) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn u32(mut self, number: u32) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn u64(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn short(mut self, text: &str) -> Self {
        put_short(&mut self.0, &text.as_bytes()[..text.floor_char_boundary(u8::MAX.into())]);
        self
    }

    /// A long string, or the bytes of a field table.
    pub fn long(mut self, bytes: &[u8]) -> Self {
        put_long(&mut self.0, bytes);
        self
    }

    pub fn frame(&self, channel: u16) -> Vec<u8> {
        let mut frame = Vec::with_capacity(self.0.len() + FRAMING_BYTES);
        put_frame(&mut frame, METHOD, channel, &self.0);
        frame
    }
}

/// What is left to read. Each reader gives `None` where that is too little.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn short(&mut self) -> Option<&'a [u8]> {
        let length = self.u8()?;
        self.take(length.into())
    }

    pub fn long(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    pub fn method(&mut self) -> Option<MethodId> {
        self.u16().zip(self.u16())
    }
}

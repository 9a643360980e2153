//! What a schema registry makes of a framed key or payload.

use crate::Reason;

/// A zero byte, then the schema's id.
pub const FRAME_BYTES: usize = 5;

/// Plain JSON for each part of a record that was framed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    pub key: Option<Box<[u8]>>,
    pub payload: Option<Box<[u8]>>,
}

impl Decoded {
    #[inline]
    pub fn weight(&self) -> usize {
        let len = |bytes: &Option<Box<[u8]>>| bytes.as_deref().map_or(0, <[u8]>::len);
        size_of::<Self>() + len(&self.key) + len(&self.payload)
    }
}

/// Why bytes did not become JSON, or JSON bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FormatError {
    /// The record's own fault.
    Misfit(Reason),
    /// The registry says that it has no such schema. It is `proven` right if it still has another that it gave.
    UnknownSchema { reason: Reason, is_proven: bool },
    /// No fault of the record: the registry is out of reach, or its schema cannot be used.
    Unavailable(Reason),
}

impl FormatError {
    pub fn reason(&self) -> &Reason {
        let (Self::Misfit(reason) | Self::UnknownSchema { reason, .. } | Self::Unavailable(reason)) = self;
        reason
    }
}

/// The schema's id and what follows it, if the bytes begin with Confluent's frame.
#[inline]
pub fn unframe(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let ([0, id @ ..], body) = bytes.split_first_chunk::<FRAME_BYTES>()? else { return None };
    Some((u32::from_be_bytes(*id), body))
}

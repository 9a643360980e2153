//! The version that a message is written with, and what a conflict means.
//!
//! Offsets order a key's messages exactly, whatever the producers' clocks say. But they begin anew when a
//! key moves to another partition or a topic is made again, and RabbitMQ has none. Such a document is
//! ordered by time.

use weir_sdk::Message;

/// A version by offset has the offset in these high bits, and the seconds since [`EPOCH`] in as many low ones.
const BITS: u32 = 31;
const MASK: u64 = (1 << BITS) - 1;
/// 2020, so that the seconds last until 2088.
const EPOCH: u64 = 1_577_836_800;
/// A version by time is this plus milliseconds, and so above all those by offset.
const BY_TIME: u64 = 1 << (2 * BITS);

/// A message's place among those of its key.
#[derive(Clone, Copy)]
pub struct Stamp {
    offset: Option<u64>,
    ms: u64,
    is_late: bool,
}

#[derive(Debug, PartialEq)]
pub enum Resolution {
    WriteAs(u64),
    OutOfDate,
    Unknown,
}

pub fn is_by_time(version: u64) -> bool {
    version >= BY_TIME
}

impl Stamp {
    pub fn of(message: &Message) -> Self {
        Self {
            offset: message.position.and_then(|it| it.offset.try_into().ok()).filter(|it| *it <= MASK),
            ms: u64::try_from(message.timestamp_ms).unwrap_or(0).min(BY_TIME - 1),
            // Only a copy has this header: a replay, or a message from a retry or deferral topic.
            is_late: message.header("weir-id").is_some(),
        }
    }

    /// Whether later messages of its key may have run.
    pub fn is_late(self) -> bool {
        self.is_late
    }

    pub fn version(self) -> u64 {
        self.offset.map_or(BY_TIME + self.ms, |offset| (offset << BITS) | self.seconds())
    }

    /// The same offset is the same message. The same time may be an earlier one.
    pub fn wins_a_tie(self, version: u64) -> bool {
        !is_by_time(version) || !self.is_late
    }

    /// For when the index has refused it, because it holds the version `stored`.
    pub fn against(self, stored: u64) -> Resolution {
        let by_time = BY_TIME + self.ms;
        if !is_by_time(stored) {
            return match self.seconds() > stored & MASK {
                false => Resolution::OutOfDate,
                // Either its key has moved, or a producer's clock was ahead.
                true if self.is_late => Resolution::Unknown,
                true => Resolution::WriteAs(by_time),
            };
        }
        if !self.is_late || by_time > stored {
            Resolution::WriteAs(by_time.max(stored))
        } else if by_time < stored {
            Resolution::OutOfDate
        } else {
            Resolution::Unknown
        }
    }

    fn seconds(self) -> u64 {
        (self.ms / 1000).saturating_sub(EPOCH).min(MASK)
    }
}

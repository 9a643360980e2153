//! What a partition's owner leaves for the next one, and its form as commit metadata.
//!
//! The text is `weir1:<base>:<runs>`. `<base>` repeats the committed offset, so metadata that a
//! tool carried over to another offset is recognised. `<runs>` is base64url of LEB128 lengths,
//! which alternate between unfinished and finished offsets, starting at the base.

use std::{fmt, ops::Range};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

const VERSION_TAG: &str = "weir1";

/// A position in a partition's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Offset {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// How many offsets lie from here up to `end`.
    pub fn until(self, end: Self) -> u64 {
        end.0.saturating_sub(self.0).try_into().unwrap_or(0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one assignment of one partition. A partition that comes back gets a new epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Epoch(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The first unfinished offset.
    pub next: Offset,
    /// Finished ranges above `next`: ascending, not empty, and not touching.
    pub finished: Vec<Range<Offset>>,
}

impl Checkpoint {
    pub fn at(next: Offset) -> Self {
        Self { next, finished: Vec::new() }
    }

    /// ASCII of at most `max_len` bytes. Ranges that do not fit are cut from the top, which
    /// costs repeats and never a loss.
    pub fn to_metadata(&self, max_len: usize) -> String {
        let prefix = format!("{VERSION_TAG}:{}:", self.next);
        let max_run_bytes = max_len.saturating_sub(prefix.len()) * 3 / 4;
        let mut runs = Vec::new();
        let mut position = self.next;
        for range in &self.finished {
            let fitting = runs.len();
            push_length(&mut runs, position.until(range.start));
            push_length(&mut runs, range.start.until(range.end));
            if runs.len() > max_run_bytes {
                runs.truncate(fitting);
                break;
            }
            position = range.end;
        }
        if runs.is_empty() { String::new() } else { prefix + &URL_SAFE_NO_PAD.encode(runs) }
    }

    /// Reads a commit. Metadata that is foreign, damaged or reaches past `log_end` is ignored.
    pub fn from_commit(next: Offset, metadata: &[u8], log_end: Offset) -> Self {
        Self { next, finished: finished_ranges(next, metadata, log_end).unwrap_or_default() }
    }
}

fn finished_ranges(next: Offset, metadata: &[u8], log_end: Offset) -> Option<Vec<Range<Offset>>> {
    let encoded = metadata.strip_prefix(format!("{VERSION_TAG}:{next}:").as_bytes())?;
    let mut runs = URL_SAFE_NO_PAD.decode(encoded).ok()?.into_iter();
    let mut ranges = Vec::new();
    let mut position = next;
    while runs.len() > 0 {
        let start = Offset(position.0.checked_add(read_length(&mut runs)?)?);
        position = Offset(start.0.checked_add(read_length(&mut runs)?)?);
        ranges.push(start..position);
    }
    (position <= log_end).then_some(ranges)
}

fn push_length(bytes: &mut Vec<u8>, mut length: u64) {
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
}

/// A length is positive and fits 63 bits; anything else is damage.
fn read_length(bytes: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut length = 0;
    for shift in (0..63).step_by(7) {
        let byte = bytes.next()?;
        length |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return (length > 0).then_some(length);
        }
    }
    None
}

//! What a partition's owner leaves for the next one, and its form as commit metadata.
//!
//! The text is `weir1:<base>:<runs>`. `<base>` repeats the committed offset, so metadata that a
//! tool carried over to another offset is recognised. `<runs>` is base64url of LEB128 lengths,
//! which alternate between unfinished and finished offsets, starting at the base.
//!
//! Under fresh-first `:<cut>:<first unfinished offset from the cut on>:<runs>` follows.

use std::{fmt, ops::Range};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

const VERSION_TAG: &str = "weir1";

/// A position in a partition's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Offset {
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// How many offsets lie from here up to `end`.
    #[inline]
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

/// One of a partition's readers. An epoch alone names the main one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reader {
    pub epoch: Epoch,
    /// The second reader of fresh-first, which starts at the cut.
    pub fresh: bool,
}

impl From<Epoch> for Reader {
    #[inline]
    fn from(epoch: Epoch) -> Self {
        Self { epoch, fresh: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The first unfinished offset.
    pub next: Offset,
    /// Finished ranges above `next`: ascending, not empty, and not touching.
    pub finished: Vec<Range<Offset>>,
    /// Where a fresh reader began, if that is above `next`.
    pub cut: Option<Offset>,
}

impl Checkpoint {
    pub fn at(next: Offset) -> Self {
        Self { next, finished: Vec::new(), cut: None }
    }

    /// ASCII of at most `max_len` bytes. Each reader's ranges that do not fit are cut from the top,
    /// which costs repeats and never a loss.
    pub fn to_metadata(&self, max_len: usize) -> String {
        let prefix = format!("{VERSION_TAG}:{}:", self.next);
        let room = max_len.saturating_sub(prefix.len());
        if let Some(cut) = self.cut {
            let (old, fresh) = self.split_at(cut);
            let middle = format!(":{cut}:{}:", fresh.next);
            if let Some(room) = room.checked_sub(middle.len()) {
                let old = old.runs(room - fresh.runs(room / 2).len());
                return [prefix.as_str(), &old, &middle, &fresh.runs(room - old.len())].concat();
            }
        }
        let runs = self.runs(room);
        if runs.is_empty() { runs } else { prefix + &runs }
    }

    /// Reads a commit. Metadata that is foreign, damaged or reaches past `log_end` is ignored.
    pub fn from_commit(next: Offset, metadata: &[u8], log_end: Offset) -> Self {
        Self::parse(next, metadata, log_end).unwrap_or(Self::at(next))
    }

    /// Marks a range as finished that begins at or above all others.
    pub fn push(&mut self, range: Range<Offset>) {
        let top = self.finished.last_mut().map_or(&mut self.next, |last| &mut last.end);
        if *top == range.start {
            *top = range.end;
        } else if !range.is_empty() {
            self.finished.push(range);
        }
    }

    /// Adds the checkpoint of a reader that began at `cut`.
    pub fn append(&mut self, cut: Offset, fresh: Self) {
        self.push(cut..fresh.next);
        self.finished.extend(fresh.finished);
    }

    /// The checkpoints of the readers below `cut` and from it on.
    pub fn split_at(&self, cut: Offset) -> (Self, Self) {
        let (mut old, mut fresh) = (Self::at(self.next), Self::at(cut));
        for range in &self.finished {
            old.push(range.start.min(cut)..range.end.min(cut));
            fresh.push(range.start.max(cut)..range.end.max(cut));
        }
        (old, fresh)
    }

    fn runs(&self, max_len: usize) -> String {
        let mut runs = Vec::new();
        let mut position = self.next;
        for range in &self.finished {
            let fitting = runs.len();
            for length in [position.until(range.start), range.start.until(range.end)] {
                leb128::write::unsigned(&mut runs, length).expect("a vector takes any write");
            }
            if runs.len() > max_len * 3 / 4 {
                runs.truncate(fitting);
                break;
            }
            position = range.end;
        }
        URL_SAFE_NO_PAD.encode(runs)
    }

    fn parse(next: Offset, metadata: &[u8], log_end: Offset) -> Option<Self> {
        let text = str::from_utf8(metadata).ok()?.strip_prefix(&format!("{VERSION_TAG}:{next}:"))?;
        match text.split(':').collect::<Vec<_>>()[..] {
            [runs] => Self::from_runs(next, runs, log_end),
            [runs, cut, fresh_next, fresh_runs] => {
                let (cut, fresh_next) = (Offset(cut.parse().ok()?), Offset(fresh_next.parse().ok()?));
                let mut whole =
                    Self::from_runs(next, runs, cut).filter(|_| next < cut && cut <= fresh_next)?;
                whole.append(cut, Self::from_runs(fresh_next, fresh_runs, log_end)?);
                Some(Self { cut: Some(cut), ..whole })
            }
            _ => None,
        }
    }

    fn from_runs(next: Offset, encoded: &str, end: Offset) -> Option<Self> {
        let mut runs = &URL_SAFE_NO_PAD.decode(encoded).ok()?[..];
        let mut checkpoint = Self::at(next);
        let mut position = next;
        while !runs.is_empty() {
            let start = Offset(position.0.checked_add(read_length(&mut runs)?)?);
            position = Offset(start.0.checked_add(read_length(&mut runs)?)?);
            checkpoint.finished.push(start..position);
        }
        (position <= end).then_some(checkpoint)
    }
}

/// A length is positive and fits 63 bits; anything else is damage.
fn read_length(bytes: &mut &[u8]) -> Option<i64> {
    leb128::read::unsigned(bytes).ok()?.try_into().ok().filter(|length| *length > 0)
}

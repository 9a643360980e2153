//! What a partition's owner leaves for the next one, and its form as commit metadata.
//!
//! The text is `weir1:<base>:<runs>`. `<base>` repeats the committed offset, so metadata that a
//! tool carried over to another offset is recognised. `<runs>` is base64url of LEB128 lengths,
//! which alternate between unfinished and finished offsets, starting at the base.
//!
//! Under fresh-first `:<cut>:<first unfinished offset from the cut on>:<runs>` follows.
//!
//! With parked messages it is `weirp1:<base>:<groups>:<next>:<text>`. `parking.rs` has the form of `<groups>`.
//! The last two are the offset and the text of a commit that takes the parked messages for finished.

use std::ops::Range;

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{Offset, Parked, Record, parking};

const VERSION_TAG: &str = "weir1";
const PARKING_TAG: &str = "weirp1";

/// Names one assignment of one partition. A partition that comes back gets a new epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Epoch(pub u64);

/// One of a partition's readers. An epoch alone names the main one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reader {
    pub epoch: Epoch,
    pub kind: ReaderKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReaderKind {
    Main,
    /// That of fresh-first, which starts at the cut.
    Fresh,
    /// Goes back for parked messages.
    Returning,
}

impl ReaderKind {
    pub const ALL: [Self; 3] = [Self::Main, Self::Fresh, Self::Returning];
}

impl Reader {
    #[inline]
    pub fn is_fresh(self) -> bool {
        self.kind == ReaderKind::Fresh
    }
}

impl From<Epoch> for Reader {
    #[inline]
    fn from(epoch: Epoch) -> Self {
        Self { epoch, kind: ReaderKind::Main }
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
    /// With this, `finished` and `cut` are empty, and the rest of it has them.
    pub parking: Option<Box<Parking>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parking {
    pub groups: Vec<Parked>,
    /// What the checkpoint would be if the parked messages were finished.
    pub rest: Checkpoint,
}

impl Checkpoint {
    pub fn at(next: Offset) -> Self {
        Self { next, ..Self::default() }
    }

    /// This checkpoint, except that these groups are unfinished.
    pub fn with_parked(self, groups: Vec<Parked>) -> Self {
        match groups.iter().map(|group| group.offsets.start).min() {
            Some(first) => Self {
                parking: Some(Parking { groups, rest: self.clone() }.into()),
                ..Self::at(first.min(self.next))
            },
            None => self,
        }
    }

    /// The inverse of [`with_parked`](Self::with_parked).
    pub fn split_parked(self) -> (Self, Vec<Parked>) {
        match self.parking {
            Some(parking) => (parking.rest, parking.groups),
            None => (self, Vec::new()),
        }
    }

    /// Nothing from here on is finished.
    pub fn top(&self) -> Offset {
        match &self.parking {
            Some(parking) => parking.rest.top(),
            None => self.finished.last().map_or(self.next, |range| range.end),
        }
    }

    /// What still holds once the log has lost all from `end` on, which is not below `next`.
    pub fn below(self, end: Offset) -> Self {
        let (rest, mut groups) = self.split_parked();
        let rest = Self { next: rest.next.min(end), ..rest.split_at(end).0 };
        groups.retain(|group| group.offsets.start < end);
        rest.with_parked(groups)
    }

    /// In doubt, it has not.
    pub fn has_finished(&self, record: &Record) -> bool {
        if let Some(Parking { groups, rest }) = self.parking.as_deref() {
            return rest.has_finished(record) && !groups.iter().any(|group| group.may_hold(record));
        }
        let above = self.finished.partition_point(|range| range.end <= record.offset);
        record.offset < self.next
            || self.finished.get(above).is_some_and(|range| range.contains(&record.offset))
    }

    /// How many offsets are unfinished in a log that ends at `end`.
    pub fn lag(&self, end: Offset) -> u64 {
        if let Some(Parking { groups, rest }) = self.parking.as_deref() {
            let lag = groups.iter().map(|group| group.count).fold(rest.lag(end), u64::saturating_add);
            return lag.min(self.next.until(end));
        }
        let finished = self.finished.iter().map(|range| range.start.until(range.end)).sum();
        self.next.until(end).saturating_sub(finished)
    }

    /// ASCII of at most `max_len` bytes. Each reader's ranges that do not fit are cut from the top,
    /// which costs repeats and never a loss.
    pub fn to_metadata(&self, max_len: usize) -> String {
        if let Some(Parking { groups, rest }) = self.parking.as_deref() {
            let prefix =
                format!("{PARKING_TAG}:{}:{}:{}:", self.next, parking::write(groups, self.next), rest.next);
            return max_len
                .checked_sub(prefix.len())
                .map(|room| prefix + &rest.to_metadata(room))
                .unwrap_or_default();
        }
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
        let parsed =
            Self::parse(next, metadata, log_end).or_else(|| Self::parse_parked(next, metadata, log_end));
        parsed.unwrap_or(Self::at(next))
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

    fn parse_parked(next: Offset, metadata: &[u8], log_end: Offset) -> Option<Self> {
        let text = str::from_utf8(metadata).ok()?.strip_prefix(&format!("{PARKING_TAG}:{next}:"))?;
        let [groups, rest_next, rest] = text.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        let rest_next = rest_next.parse().ok().map(Offset).filter(|offset| *offset <= log_end)?;
        let rest = if rest.is_empty() {
            Self::at(rest_next)
        } else {
            Self::parse(rest_next, rest.as_bytes(), log_end)?
        };
        let mut groups = parking::read(groups, next)?;
        groups.iter_mut().for_each(|group| group.count = group.count.min(group.offsets.start.until(log_end)));
        Some(rest.with_parked(groups)).filter(|whole| whole.next == next)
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

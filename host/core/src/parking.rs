//! Messages that their partition's reader has passed over. They stay in the log, and are read again later.
//!
//! In commit metadata they are base64url of: the number of groupings, each as its length and its JSON, and then
//! for each group the index of its grouping, its value in 6 bytes, its start above the commit, its length plus
//! one or else 0 for no end, and its count. Numbers are LEB128.

use std::{borrow::Cow, ops::Range};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::{Field, Offset, PriorityRule, Record};

const VALUE_BYTES: usize = 6;

/// Stands for a key or a tenant in commits, so it can never change.
#[inline]
pub fn fingerprint(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes) >> (64 - 8 * VALUE_BYTES)
}

/// How records fall into groups. A commit holds it whole, since the next owner may have other settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Key,
    /// With `decodes`, a framed record is read as its JSON.
    Field {
        field: Field,
        decodes: bool,
    },
    Class {
        rule: PriorityRule,
        decodes: bool,
    },
}

/// All records within `offsets` for which `grouping` gives `value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parked {
    pub grouping: Grouping,
    pub value: u64,
    pub offsets: Range<Offset>,
    pub count: u64,
}

impl Grouping {
    pub fn needs_json(&self) -> bool {
        match self {
            Self::Key => false,
            Self::Field { field, decodes }
            | Self::Class { rule: PriorityRule { from: field, .. }, decodes } => {
                *decodes && !matches!(field, Field::Header(_))
            }
        }
    }

    /// Whether only its JSON can tell the record's group, and it has none yet.
    #[inline]
    pub fn cannot_read(&self, record: &Record) -> bool {
        self.needs_json() && record.decoded.is_none() && record.is_framed()
    }

    /// `None` if it is in no group, or [cannot be read](Self::cannot_read).
    #[inline]
    pub fn value_of(&self, record: &Record) -> Option<u64> {
        let as_it_reads = |decodes: bool| match record.decoded {
            Some(_) if !decodes => Cow::Owned(Record { decoded: None, ..record.clone() }),
            _ => Cow::Borrowed(record),
        };
        match self {
            Self::Key => record.key.as_deref().map(fingerprint),
            _ if self.cannot_read(record) => None,
            Self::Field { field, decodes } => {
                Some(fingerprint(&field.read(&as_it_reads(*decodes)).unwrap_or_default()))
            }
            Self::Class { rule, decodes } => {
                Some(PriorityRule::classify(Some(rule), &as_it_reads(*decodes)) as u64)
            }
        }
    }

    /// What it adds to each commit, however many groups have it.
    pub fn stored_bytes(&self) -> usize {
        self.json().len()
    }

    fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl Parked {
    /// For one partition. They must all fit in a commit's metadata.
    pub const MOST: usize = 100;
    /// For the end of a group that new records still join.
    pub const NO_END: Offset = Offset(i64::MAX);

    pub fn may_hold(&self, record: &Record) -> bool {
        self.offsets.contains(&record.offset)
            && (self.grouping.cannot_read(record) || self.grouping.value_of(record) == Some(self.value))
    }
}

pub(crate) fn write(groups: &[Parked], base: Offset) -> String {
    fn put(bytes: &mut Vec<u8>, number: u64) {
        leb128::write::unsigned(bytes, number).expect("a vector takes any write");
    }
    let (mut groupings, mut listed, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    for Parked { grouping, value, offsets, count } in groups {
        let index = groupings.iter().position(|known| *known == grouping).unwrap_or_else(|| {
            groupings.push(grouping);
            groupings.len() - 1
        });
        put(&mut listed, index as u64);
        listed.extend(&value.to_le_bytes()[..VALUE_BYTES]);
        let length = if offsets.end == Parked::NO_END { 0 } else { offsets.start.until(offsets.end) + 1 };
        [base.until(offsets.start), length, *count].into_iter().for_each(|number| put(&mut listed, number));
    }
    put(&mut bytes, groupings.len() as u64);
    for json in groupings.into_iter().map(Grouping::json) {
        put(&mut bytes, json.len() as u64);
        bytes.extend(json);
    }
    URL_SAFE_NO_PAD.encode([bytes, listed].concat())
}

pub(crate) fn read(text: &str, base: Offset) -> Option<Vec<Parked>> {
    fn number<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Option<T> {
        leb128::read::unsigned(bytes).ok()?.try_into().ok()
    }
    let bytes = &mut &URL_SAFE_NO_PAD.decode(text).ok()?[..];
    let (mut groupings, mut groups) = (Vec::<Grouping>::new(), Vec::new());
    for _ in 0..number::<u8>(bytes)? {
        let length = number::<usize>(bytes)?;
        groupings.push(serde_json::from_slice(bytes.split_off(..length)?).ok()?);
    }
    while !bytes.is_empty() {
        let (grouping, mut value) = (groupings.get(number::<usize>(bytes)?)?.clone(), [0; 8]);
        value[..VALUE_BYTES].copy_from_slice(bytes.split_off(..VALUE_BYTES)?);
        let start = Offset(base.0.checked_add(number(bytes)?)?);
        let end = match number::<i64>(bytes)? {
            0 => Parked::NO_END,
            length => Offset(start.0.checked_add(length - 1)?),
        };
        groups.push(Parked {
            grouping,
            value: u64::from_le_bytes(value),
            offsets: start..end,
            count: number::<u64>(bytes)?.min(1 << 48),
        });
    }
    (groups.len() <= Parked::MOST).then_some(groups)
}

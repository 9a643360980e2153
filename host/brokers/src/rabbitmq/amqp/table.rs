//! Field tables, with the types as RabbitMQ reads them. A value is parsed only when it is shown.

use std::{borrow::Cow, iter};

use serde_json::Value;

use super::wire::{Cursor, put_long, put_short};

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    kind: u8,
    bytes: &'a [u8],
}

/// A table that is being written.
#[derive(Clone, Default)]
pub struct Table(Vec<u8>);

/// `None` for a type whose values begin with their length.
fn width(kind: u8) -> Option<usize> {
    match kind {
        b'V' => Some(0),
        b't' | b'b' | b'B' => Some(1),
        b's' | b'u' => Some(2),
        b'I' | b'i' | b'f' => Some(4),
        b'D' => Some(5),
        b'l' | b'L' | b'd' | b'T' => Some(8),
        _ => None,
    }
}

/// The names and values of a table, as far as it can be read.
pub fn fields(table: &[u8]) -> impl Iterator<Item = (&[u8], Field<'_>)> {
    let mut rest = Cursor(table);
    iter::from_fn(move || Some((rest.short()?, Field::read(&mut rest)?)))
}

impl<'a> Field<'a> {
    pub const VOID: Self = Self { kind: b'V', bytes: &[] };
    pub const TRUE: Self = Self { kind: b't', bytes: &[1] };

    pub fn string(bytes: &'a [u8]) -> Self {
        Self { kind: b'S', bytes }
    }

    fn read(rest: &mut Cursor<'a>) -> Option<Self> {
        let kind = rest.u8()?;
        let bytes = match width(kind) {
            Some(width) => rest.take(width),
            None => rest.long().filter(|_| b"SxAF".contains(&kind)),
        };
        Some(Self { kind, bytes: bytes? })
    }

    /// Whether its bytes, or their absence, say all about it.
    pub fn is_plain(self) -> bool {
        matches!(self.kind, b'S' | b'V')
    }

    /// False for a table or an array that is damaged or nests too deeply.
    pub fn is_readable(self) -> bool {
        !matches!(self.kind, b'A' | b'F') || self.json(0).is_some()
    }

    pub fn integer(self) -> Option<i64> {
        let mut bytes = Cursor(self.bytes);
        Some(match self.kind {
            b'b' => bytes.u8()?.cast_signed().into(),
            b'B' => bytes.u8()?.into(),
            b's' => bytes.u16()?.cast_signed().into(),
            b'u' => bytes.u16()?.into(),
            b'I' => bytes.u32()?.cast_signed().into(),
            b'i' => bytes.u32()?.into(),
            b'l' | b'L' => bytes.u64()?.cast_signed(),
            _ => return None,
        })
    }

    /// A string's bytes, or JSON, or the bytes of what is not readable.
    pub fn shown(self) -> Option<Cow<'a, [u8]>> {
        match self.kind {
            b'V' => None,
            b'S' | b'x' => Some(self.bytes.into()),
            _ => Some(self.json(0).map_or(self.bytes.into(), |json| json.to_string().into_bytes().into())),
        }
    }

    fn json(self, depth: usize) -> Option<Value> {
        let mut rest = Cursor(self.bytes);
        Some(match self.kind {
            b'A' | b'F' if depth >= MAX_DEPTH => return None,
            b'A' => {
                let item = || (!rest.0.is_empty()).then(|| Field::read(&mut rest)?.json(depth + 1));
                iter::from_fn(item).collect::<Option<Value>>()?
            }
            b'F' => {
                let mut members = serde_json::Map::new();
                while !rest.0.is_empty() {
                    let name = String::from_utf8_lossy(rest.short()?).into_owned();
                    members.insert(name, Field::read(&mut rest)?.json(depth + 1)?);
                }
                members.sort_keys();
                members.into()
            }
            b'V' => Value::Null,
            b'S' | b'x' => String::from_utf8_lossy(self.bytes).into(),
            b't' => (rest.u8()? != 0).into(),
            b'T' => rest.u64()?.into(),
            b'f' => f32::from_bits(rest.u32()?).into(),
            b'd' => f64::from_bits(rest.u64()?).into(),
            b'D' => {
                let scale = rest.u8()?;
                (f64::from(rest.u32()?) / 10f64.powi(scale.into())).into()
            }
            _ => self.integer()?.into(),
        })
    }
}

impl Table {
    pub fn put(&mut self, name: impl AsRef<[u8]>, Field { kind, bytes }: Field) {
        put_short(&mut self.0, name.as_ref());
        self.0.push(kind);
        match width(kind) {
            Some(_) => self.0.extend(bytes),
            None => put_long(&mut self.0, bytes),
        }
    }

    pub fn with(mut self, name: &str, field: Field) -> Self {
        self.put(name, field);
        self
    }

    pub fn with_text(self, name: &str, text: &str) -> Self {
        self.with(name, Field::string(text.as_bytes()))
    }

    pub fn with_integer(self, name: &str, number: i64) -> Self {
        self.with(name, Field { kind: b'l', bytes: &number.to_be_bytes() })
    }

    pub fn with_table(self, name: &str, table: &Self) -> Self {
        self.with(name, Field { kind: b'F', bytes: &table.0 })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

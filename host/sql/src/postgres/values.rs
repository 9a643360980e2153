//! Values to and from PostgreSQL.
//!
//! Parameters travel as text, apart from the statement, so the server converts each to whatever
//! type its place needs. Results arrive in binary.

use std::{
    error::Error,
    fmt::{self, Write},
};

use bytes::BytesMut;
use jiff::Timestamp;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use uuid::Uuid;

use crate::{OtherValue, Value};

type Cause = Box<dyn Error + Send + Sync>;

/// PostgreSQL counts from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

pub(super) struct Param<'a>(pub &'a Value);

impl Param<'_> {
    /// Whether it can be sent only once the type of its place is known.
    pub fn depends_on_type(&self) -> bool {
        match self.0 {
            Value::Bytes(_) | Value::Other(_) => true,
            Value::Decimal(text) | Value::Text(text) | Value::Uuid(text) | Value::Json(text) => {
                text.contains(['\\', '\0'])
            }
            Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::Float(_) | Value::Timestamp(_) => {
                false
            }
        }
    }
}

/// The library logs parameters at the debug level.
impl fmt::Debug for Param<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("?")
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Cause> {
        match self.0 {
            Value::Null => return Ok(IsNull::Yes),
            Value::Boolean(value) => write!(out, "{value}")?,
            Value::Integer(value) => write!(out, "{value}")?,
            Value::Float(value) => write!(out, "{value}")?,
            Value::Timestamp(micros) => write!(out, "{}", Timestamp::from_microsecond(*micros)?)?,
            Value::Decimal(text) | Value::Text(text) | Value::Uuid(text) | Value::Json(text) => {
                out.extend_from_slice(text.as_bytes());
            }
            Value::Other(other) if other.type_name != wanted.name() => {
                return Err(format!("its place needs the type {wanted}").into());
            }
            Value::Bytes(data) | Value::Other(OtherValue { data, .. }) => out.extend_from_slice(data),
        }
        Ok(IsNull::No)
    }

    fn encode_format(&self, wanted: &Type) -> Format {
        // In text form, backslashes in a bytea would be read as escapes.
        if is_bytea(wanted) || matches!(self.0, Value::Other(_)) { Format::Binary } else { Format::Text }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn is_bytea(wanted: &Type) -> bool {
    *wanted == Type::BYTEA || matches!(wanted.kind(), Kind::Domain(base) if is_bytea(base))
}

impl FromSql<'_> for Value {
    fn from_sql(column: &Type, raw: &[u8]) -> Result<Self, Cause> {
        let text = |raw| str::from_utf8(raw).map(str::to_owned);
        let other = || Self::Other(OtherValue { type_name: column.name().to_owned(), data: raw.to_vec() });
        Ok(match *column {
            Type::BOOL => Self::Boolean(bool::from_sql(column, raw)?),
            Type::INT2 => Self::Integer(i16::from_sql(column, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(column, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(column, raw)?),
            Type::FLOAT4 => Self::Float(f32::from_sql(column, raw)?.into()),
            Type::FLOAT8 => Self::Float(f64::from_sql(column, raw)?),
            Type::NUMERIC => Self::Decimal(decimal(raw).ok_or("malformed numeric")?),
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            Type::UUID => Self::Uuid(Uuid::from_slice(raw)?.to_string()),
            Type::JSON => Self::Json(text(raw)?),
            Type::JSONB => Self::Json(text(raw.strip_prefix(&[1]).ok_or("unknown jsonb version")?)?),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => match i64::from_sql(column, raw)? {
                i64::MIN => other(),
                micros => micros.checked_add(EPOCH_MICROS).map_or_else(other, Self::Timestamp),
            },
            _ if matches!(column.kind(), Kind::Enum(_)) => Self::Text(text(raw)?),
            _ if <String as FromSql>::accepts(column) => Self::Text(String::from_sql(column, raw)?),
            _ => other(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Cause> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A numeric is four 16-bit fields and then digits in base 10,000, the first at the power `weight`.
fn decimal(raw: &[u8]) -> Option<String> {
    let [_count, weight, sign, scale, digits @ ..] = raw.as_chunks::<2>().0 else { return None };
    let (weight, scale) = (i32::from(i16::from_be_bytes(*weight)), u16::from_be_bytes(*scale));
    let sign = match u16::from_be_bytes(*sign) {
        0x0000 => "",
        0x4000 => "-",
        0xd000 => return Some("Infinity".into()),
        0xf000 => return Some("-Infinity".into()),
        _ => return Some("NaN".into()),
    };
    let digit = |power: i32| {
        let stored = usize::try_from(weight - power).ok().and_then(|index| digits.get(index));
        stored.map_or(0, |digit| u16::from_be_bytes(*digit))
    };
    let mut text = format!("{sign}{}", digit(weight.max(0)));
    text.extend((0..weight).rev().map(|power| format!("{:04}", digit(power))));
    if scale > 0 {
        text.push('.');
        let end = text.len() + usize::from(scale);
        text.extend((1..=i32::from(scale.div_ceil(4))).map(|place| format!("{:04}", digit(-place))));
        text.truncate(end);
    }
    Some(text)
}

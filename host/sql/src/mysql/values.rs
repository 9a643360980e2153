//! Values to and from MySQL, whose session runs in UTC.

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use mysql_async::{Column, Value as Wire, consts::ColumnType};

use crate::{OtherValue, SqlError, Value};

const BINARY_CHARSET: u16 = 63;

pub(super) fn to_wire(value: &Value) -> Result<Wire, SqlError> {
    Ok(match value {
        Value::Null => Wire::NULL,
        Value::Boolean(value) => Wire::Int((*value).into()),
        Value::Integer(value) => Wire::Int(*value),
        Value::Float(value) if value.is_finite() => Wire::Double(*value),
        Value::Float(_) => return Err(SqlError::plain(SqlError::Data, "MySQL has no NaN or infinity")),
        Value::Decimal(text) | Value::Text(text) | Value::Uuid(text) | Value::Json(text) => text.into(),
        Value::Bytes(data) | Value::Other(OtherValue { data, .. }) => Wire::Bytes(data.clone()),
        Value::Timestamp(micros) => {
            let at = Timestamp::from_microsecond(*micros).ok().map(|at| Offset::UTC.to_datetime(at));
            let at = at.filter(|at| at.year() >= 0).ok_or_else(|| {
                SqlError::plain(SqlError::Data, "a timestamp is outside the years 0 to 9999")
            })?;
            let [month, day, hour, minute, second] =
                [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(i8::unsigned_abs);
            let micros = at.subsec_nanosecond().unsigned_abs() / 1000;
            Wire::Date(at.year().unsigned_abs(), month, day, hour, minute, second, micros)
        }
    })
}

pub(super) fn from_wire(wire: Wire, column: &Column) -> Value {
    let kind = column.column_type();
    let other = |data| {
        let type_name = format!("{kind:?}").trim_start_matches("MYSQL_TYPE_").to_lowercase();
        Value::Other(OtherValue { type_name, data })
    };
    match wire {
        Wire::NULL => Value::Null,
        Wire::Int(value) => Value::Integer(value),
        Wire::UInt(value) => {
            value.try_into().map_or_else(|_| Value::Decimal(value.to_string()), Value::Integer)
        }
        Wire::Float(value) => Value::Float(value.into()),
        Wire::Double(value) => Value::Float(value),
        Wire::Date(..) | Wire::Time(..) => match timestamp(&wire) {
            Some(micros) if kind != ColumnType::MYSQL_TYPE_DATE => Value::Timestamp(micros),
            _ => other(wire.as_sql(true).trim_matches('\'').into()),
        },
        Wire::Bytes(bytes) => {
            let case = match kind {
                ColumnType::MYSQL_TYPE_DECIMAL | ColumnType::MYSQL_TYPE_NEWDECIMAL => Value::Decimal,
                ColumnType::MYSQL_TYPE_JSON => Value::Json,
                ColumnType::MYSQL_TYPE_BIT | ColumnType::MYSQL_TYPE_GEOMETRY => return other(bytes),
                _ if column.character_set() == BINARY_CHARSET => return Value::Bytes(bytes),
                _ => Value::Text,
            };
            String::from_utf8(bytes).map_or_else(|error| Value::Bytes(error.into_bytes()), case)
        }
    }
}

/// None for a time of day, and for a date such as 0000-00-00.
fn timestamp(wire: &Wire) -> Option<i64> {
    let &Wire::Date(year, month, day, hour, minute, second, micros) = wire else { return None };
    let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(u8::cast_signed);
    let at = DateTime::new(year.cast_signed(), month, day, hour, minute, second, 0).ok()?;
    Some(Offset::UTC.to_timestamp(at).ok()?.as_microsecond() + i64::from(micros))
}

//! A parameter or a cell, in the same form for either database.

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// Exact, such as "-12.50".
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
    /// Microseconds since the Unix epoch.
    Timestamp(i64),
    /// With hyphens.
    Uuid(String),
    Json(String),
    Other(OtherValue),
}

/// A value of a type that has no case of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherValue {
    pub type_name: String,
    /// On PostgreSQL the type's binary form, on MySQL its text.
    pub data: Vec<u8>,
}

/// The memory that the values take.
pub(crate) fn weight(values: &[Value]) -> usize {
    let heap = |value: &Value| match value {
        Value::Decimal(text) | Value::Text(text) | Value::Uuid(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Other(other) => other.type_name.len() + other.data.len(),
        Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::Float(_) | Value::Timestamp(_) => 0,
    };
    size_of_val(values) + values.iter().map(heap).sum::<usize>()
}

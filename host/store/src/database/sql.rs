//! The little SQL that both databases share, so that each rule is written once.
//!
//! Parameters are `$1`, `$2` and so on, and `NOW_MS` is the database's clock. A value is an integer
//! or bytes: text travels as bytes, because PostgreSQL's text refuses NUL.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use uuid::Uuid;

use crate::StoreError;

#[async_trait]
pub(crate) trait Database: Send + Sync {
    /// Runs the statements atomically and within a deadline. Returns the rows of each.
    async fn transact(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, StoreError>;

    fn problem(&self) -> Option<StoreError>;

    async fn query(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        Ok(self.transact(vec![statement]).await?.pop().unwrap_or_default())
    }
}

pub(crate) struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
    needs_previous: bool,
    /// May move so much that a slow answer is no sign of an outage.
    pub is_bulky: bool,
}

/// `statement!(sql, first, second)` binds anything that converts to a [`Value`].
macro_rules! statement {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::database::sql::Statement::new($sql, vec![$($value.into()),*])
    };
}
pub(crate) use statement;

impl Statement {
    pub fn new(sql: impl Into<String>, values: Vec<Value>) -> Self {
        Self { sql: sql.into(), values, needs_previous: false, is_bulky: false }
    }

    pub fn only_if_previous_returned_rows(self) -> Self {
        Self { needs_previous: true, ..self }
    }

    pub fn bulky(self) -> Self {
        Self { is_bulky: true, ..self }
    }

    pub fn runs_after(&self, answers: &[Vec<Row>]) -> bool {
        !self.needs_previous || answers.last().is_some_and(|rows| !rows.is_empty())
    }
}

pub(crate) enum Value {
    Integer(i64),
    Bytes(Arc<[u8]>),
    Null,
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        Self::Integer(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.as_bytes().into())
    }
}

impl From<Uuid> for Value {
    fn from(key: Uuid) -> Self {
        Self::Bytes(key.into_bytes().into())
    }
}

impl From<Arc<[u8]>> for Value {
    fn from(bytes: Arc<[u8]>) -> Self {
        Self::Bytes(bytes)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Its columns are read once, from left to right.
pub(crate) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub fn column<T: FromValue>(&mut self) -> Result<T, StoreError> {
        self.0.next().and_then(T::from_value).ok_or_else(damaged)
    }
}

pub(crate) fn damaged() -> StoreError {
    StoreError::unavailable("it holds a row that Weir did not write; restore it from a backup")
}

/// The first column of the first row.
pub(crate) fn first<T: FromValue>(rows: Vec<Row>) -> Result<Option<T>, StoreError> {
    rows.into_iter().next().map(|mut row| row.column()).transpose()
}

pub(crate) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

impl FromValue for i64 {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Integer(number) = value { Some(number) } else { None }
    }
}

impl FromValue for u64 {
    fn from_value(value: Value) -> Option<Self> {
        i64::from_value(value)?.try_into().ok()
    }
}

impl FromValue for Timestamp {
    fn from_value(value: Value) -> Option<Self> {
        Self::from_nanosecond(i64::from_value(value)?.into()).ok()
    }
}

impl FromValue for Arc<[u8]> {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        Self::from_utf8(Arc::<[u8]>::from_value(value)?.to_vec()).ok()
    }
}

impl FromValue for Uuid {
    fn from_value(value: Value) -> Option<Self> {
        Self::from_slice(&Arc::<[u8]>::from_value(value)?).ok()
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Null = value { Some(None) } else { T::from_value(value).map(Some) }
    }
}

//! A guest's statement and its answer, each within its limits of size.

use weir_core::Reason;

use crate::{SqlError, Value, limits, value::weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// MySQL and MariaDB.
    Mysql,
}

pub struct Statement<'a> {
    pub text: &'a str,
    pub params: &'a [Value],
    pub wants_rows: bool,
}

impl Statement<'_> {
    /// The memory that its text and parameters take.
    pub fn bytes(&self) -> usize {
        self.text.len() + weight(self.params)
    }

    pub(crate) fn check_size(&self) -> Result<(), SqlError> {
        let sizes = [
            ("bytes of text", self.text.len(), limits::STATEMENT_BYTES),
            ("parameters", self.params.len(), limits::PARAMS),
            ("bytes of parameters", weight(self.params), limits::VALUE_BYTES),
        ];
        match sizes.into_iter().find(|(_, size, limit)| size > limit) {
            Some((what, size, limit)) => Err(SqlError::Limit(Reason::new(
                format!("it may have {limit} {what}"),
                format!("it has {size} {what}, and may have {limit}"),
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn check_param_count(&self, wanted: usize) -> Result<(), SqlError> {
        match self.params.len() {
            given if given == wanted => Ok(()),
            given => Err(SqlError::plain(
                SqlError::Other,
                format!("it takes {wanted} parameters and was given {given}"),
            )),
        }
    }
}

#[derive(Clone, Default)]
pub struct Answer {
    pub changed: u64,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    bytes: usize,
}

impl Answer {
    pub(crate) fn add_row(&mut self, row: Vec<Value>) -> Result<(), SqlError> {
        self.bytes += weight(&row);
        if self.rows.len() >= limits::ROWS || self.bytes > limits::VALUE_BYTES {
            return Err(too_large());
        }
        self.rows.push(row);
        Ok(())
    }
}

pub(crate) fn too_large() -> SqlError {
    let (rows, bytes) = (limits::ROWS, limits::VALUE_BYTES);
    SqlError::plain(SqlError::Limit, format!("a result may have {rows} rows and {bytes} bytes; ask for less"))
}

impl Answer {
    /// The memory that its rows take.
    pub fn bytes(&self) -> usize {
        self.rows.iter().map(|row| crate::value::weight(row)).sum()
    }
}

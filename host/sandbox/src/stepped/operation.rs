//! Does a step's request as the import of the same name would, and weighs it and its answer.

use futures_util::{FutureExt, future::BoxFuture};

use crate::{
    bindings::{
        stepped::{Answer, KvEntry, Operation, Statement},
        weir::worker::{sql::Value, types::Header},
    },
    calls::Io,
};

/// What the host keeps for a sleep, and for any other request beside its content.
const SLEEP_BYTES: usize = 96;
const REQUEST_BYTES: usize = 4 << 10;

pub(super) fn run(operation: Operation, io: Io) -> BoxFuture<'static, Answer> {
    match operation {
        // The instance's own timers take these.
        Operation::Sleep(_) => async { Answer::Slept }.boxed(),
        Operation::HttpSend(request) => async move { Answer::Http(io.send(request).await) }.boxed(),
        Operation::SqlExecute(Statement { text, params }) => {
            async move { Answer::SqlChanged(io.execute(&text, params).await) }.boxed()
        }
        Operation::SqlQuery(Statement { text, params }) => {
            async move { Answer::SqlRows(io.query(&text, params).await) }.boxed()
        }
        Operation::KvGet(key) => async move { Answer::KvValue(io.get(&key).await) }.boxed(),
        Operation::KvSet(KvEntry { key, value, ttl_ms }) => {
            async move { Answer::KvWritten(io.set(&key, &value, ttl_ms).await) }.boxed()
        }
        Operation::KvDelete(key) => async move { Answer::KvWritten(io.delete(&key).await) }.boxed(),
    }
}

pub(super) fn is_statement(operation: &Operation) -> bool {
    matches!(operation, Operation::SqlExecute(_) | Operation::SqlQuery(_))
}

pub(super) fn request_bytes(operation: &Operation) -> usize {
    let content = match operation {
        Operation::Sleep(_) => return SLEEP_BYTES,
        Operation::HttpSend(request) => {
            request.method.len() + request.url.len() + headers_bytes(&request.headers) + request.body.len()
        }
        Operation::SqlExecute(statement) | Operation::SqlQuery(statement) => {
            statement.text.len() + values_bytes(&statement.params)
        }
        Operation::KvGet(key) | Operation::KvDelete(key) => key.len(),
        Operation::KvSet(entry) => entry.key.len() + entry.value.len(),
    };
    REQUEST_BYTES + content
}

pub(super) fn answer_bytes(answer: &Answer) -> usize {
    match answer {
        Answer::Http(Ok(response)) => headers_bytes(&response.headers) + response.body.len(),
        Answer::SqlRows(Ok(rows)) => rows.rows.iter().map(|row| values_bytes(row)).sum(),
        Answer::KvValue(Ok(Some(value))) => value.len(),
        _ => 0,
    }
}

fn headers_bytes(headers: &[Header]) -> usize {
    let content = |header: &Header| header.name.len() + header.value.as_ref().map_or(0, Vec::len);
    size_of_val(headers) + headers.iter().map(content).sum::<usize>()
}

fn values_bytes(values: &[Value]) -> usize {
    let content = |value: &Value| match value {
        Value::Decimal(text) | Value::Text(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Other(other) => other.type_name.len() + other.data.len(),
        _ => 0,
    };
    size_of_val(values) + values.iter().map(content).sum::<usize>()
}

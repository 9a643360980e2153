//! A fake `sql`, which runs nothing: the test gives the answers. Until it does, every statement is denied.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use super::clock::sleep;
use crate::sql::{Dialect, Error, Rows, Value};

type Answer<T> = RefCell<Option<Box<dyn FnMut(&Statement) -> Result<T, Error>>>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub text: String,
    pub params: Vec<Value>,
}

thread_local! {
    static DIALECT: Cell<Option<Dialect>> = const { Cell::new(Some(Dialect::Postgres)) };
    static LATENCY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static EXECUTE: Answer<u64> = RefCell::default();
    static QUERY: Answer<Rows> = RefCell::default();
    static STATEMENTS: RefCell<Vec<Statement>> = RefCell::default();
}

/// What `granted_dialect` answers. At first, PostgreSQL.
pub fn set_dialect(dialect: impl Into<Option<Dialect>>) {
    DIALECT.set(dialect.into());
}

/// Answers every `execute` from now on, with the number of rows that it changed.
pub fn on_execute(answer: impl FnMut(&Statement) -> Result<u64, Error> + 'static) {
    EXECUTE.set(Some(Box::new(answer)));
}

/// Answers every `query` from now on.
pub fn on_query(answer: impl FnMut(&Statement) -> Result<Rows, Error> + 'static) {
    QUERY.set(Some(Box::new(answer)));
}

/// How long each statement takes on the fake clock from now on.
pub fn set_latency(latency: Duration) {
    LATENCY.set(latency);
}

pub fn rows<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [Value; N]>) -> Rows {
    Rows { columns: columns.map(String::from).into(), rows: rows.into_iter().map(Vec::from).collect() }
}

/// All that were run, oldest first.
pub fn statements() -> Vec<Statement> {
    STATEMENTS.with_borrow(Vec::clone)
}

pub(crate) fn granted_dialect() -> Option<Dialect> {
    DIALECT.get()
}

pub(crate) fn execute(text: &str, params: &[Value]) -> Result<u64, Error> {
    sleep(latency());
    changed(text, params)
}

pub(crate) fn query(text: &str, params: &[Value]) -> Result<Rows, Error> {
    sleep(latency());
    selected(text, params)
}

pub(super) fn latency() -> Duration {
    LATENCY.get()
}

pub(super) fn changed(text: &str, params: &[Value]) -> Result<u64, Error> {
    EXECUTE.with(|answer| run(answer, "on_execute", text, params))
}

pub(super) fn selected(text: &str, params: &[Value]) -> Result<Rows, Error> {
    QUERY.with(|answer| run(answer, "on_query", text, params))
}

fn run<T>(answer: &Answer<T>, setter: &str, text: &str, params: &[Value]) -> Result<T, Error> {
    let statement = Statement { text: text.into(), params: params.into() };
    STATEMENTS.with_borrow_mut(|statements| statements.push(statement.clone()));
    match &mut *answer.borrow_mut() {
        Some(answer) => answer(&statement),
        None => Err(Error::Denied(format!("the test has not called testing::sql::{setter}"))),
    }
}

//! Makes the calls that the payload lists, going on after errors as a careless guest would, and
//! publishes their answers to the topic `answers`, or to the one in that setting.
//! An error is `{"error": CASE, "text": ...}`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_sdk::{
    Message, Outcome, Publish, http, kv,
    sql::{self, OtherValue, Value},
};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Call {
    Execute(String, Vec<Cell>),
    Query(String, Vec<Cell>),
    Get(String),
    Set(String, String, Option<u64>),
    Delete(String),
    /// Sends the message's id to this URL.
    Post(String),
}

#[derive(Deserialize, Serialize)]
struct Cell(#[serde(with = "ValueAsJson")] Value);

#[derive(Deserialize, Serialize)]
#[serde(remote = "Value", rename_all = "lowercase")]
enum ValueAsJson {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
    Timestamp(i64),
    Uuid(String),
    Json(String),
    Other(#[serde(with = "OtherAsJson")] OtherValue),
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "OtherValue")]
struct OtherAsJson {
    type_name: String,
    data: Vec<u8>,
}

fn answer(call: Call, id: &str) -> Result<Json, Json> {
    let values = |cells: Vec<Cell>| cells.into_iter().map(|cell| cell.0).collect::<Vec<_>>();
    let cells = |row: Vec<Value>| row.into_iter().map(Cell).collect::<Vec<_>>();
    Ok(match call {
        Call::Execute(statement, params) => {
            json!(sql::execute(&statement, &values(params)).map_err(from_sql)?)
        }
        Call::Query(statement, params) => {
            let result = sql::query(&statement, &values(params)).map_err(from_sql)?;
            json!({ "columns": result.columns, "rows": result.rows.into_iter().map(cells).collect::<Vec<_>>() })
        }
        Call::Get(key) => json!(kv::get(&key).map_err(from_kv)?.as_deref().map(String::from_utf8_lossy)),
        Call::Set(key, value, ttl_ms) => {
            json!(kv::set(&key, value.as_bytes(), ttl_ms.map(Duration::from_millis)).map_err(from_kv)?)
        }
        Call::Delete(key) => json!(kv::delete(&key).map_err(from_kv)?),
        Call::Post(url) => json!(http::post(&url).body(id).send().expect("a response").status),
    })
}

fn from_sql(error: sql::Error) -> Json {
    let (case, text) = match error {
        sql::Error::Denied(text) => ("denied", text),
        sql::Error::Unavailable(text) => ("unavailable", text),
        sql::Error::Conflict(text) => ("conflict", text),
        sql::Error::Data(text) => ("data", text),
        sql::Error::Limit(text) => ("limit", text),
        sql::Error::Other(text) => ("other", text),
    };
    json!({ "error": case, "text": text })
}

fn from_kv(error: kv::Error) -> Json {
    let (case, text) = match error {
        kv::Error::Denied(text) => ("denied", text),
        kv::Error::Unavailable(text) => ("unavailable", text),
        kv::Error::Limit(text) => ("limit", text),
    };
    json!({ "error": case, "text": text })
}

#[derive(Deserialize)]
struct Settings {
    /// Calls that must succeed, or the instance does not start.
    #[serde(default, rename = "init", deserialize_with = "call_in_init")]
    _init: (),
    answers: Option<String>,
}

fn call_in_init<'de, D: serde::Deserializer<'de>>(setting: D) -> Result<(), D::Error> {
    let mut calls = Vec::<Call>::deserialize(setting)?.into_iter();
    calls.try_for_each(|call| answer(call, "").map(drop)).map_err(serde::de::Error::custom)
}

fn probe(settings: &Settings, message: &Message) -> Outcome {
    match message.json::<Vec<Call>>() {
        Ok(calls) => {
            let id = message.id.to_string();
            let answers: Json =
                calls.into_iter().map(|call| answer(call, &id).unwrap_or_else(|error| error)).collect();
            Outcome::publish(Publish::new(
                settings.answers.as_deref().unwrap_or("answers"),
                answers.to_string(),
            ))
        }
        Err(error) => Outcome::reject(error),
    }
}

weir_sdk::handler!(probe, settings = Settings);

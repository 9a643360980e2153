//! The SDK's blocking functions, in the shape of their async twins.

use std::time::Duration;

use weir_sdk::{Message, http, kv, sql};

pub async fn send(request: http::Request) -> Result<http::Response, http::Error> {
    request.send()
}

pub async fn execute(_: &Message, statement: &str, params: &[sql::Value]) -> Result<u64, sql::Error> {
    sql::execute(statement, params)
}

pub async fn query(_: &Message, statement: &str, params: &[sql::Value]) -> Result<sql::Rows, sql::Error> {
    sql::query(statement, params)
}

pub async fn get(key: &str) -> Result<Option<Vec<u8>>, kv::Error> {
    kv::get(key)
}

pub async fn set(key: &str, value: &[u8], ttl: Duration) -> Result<(), kv::Error> {
    kv::set(key, value, ttl)
}

pub async fn delete(key: &str) -> Result<(), kv::Error> {
    kv::delete(key)
}

//! How the shared cases wait here.

pub use weir_sdk::kv::{delete_async as delete, get_async as get, set_async as set};
use weir_sdk::{Message, http, sql};

pub async fn send(request: http::Request) -> Result<http::Response, http::Error> {
    request.send_async().await
}

pub async fn execute(message: &Message, statement: &str, params: &[sql::Value]) -> Result<u64, sql::Error> {
    sql::transaction(message).execute(statement, params).await
}

pub async fn query(
    message: &Message,
    statement: &str,
    params: &[sql::Value],
) -> Result<sql::Rows, sql::Error> {
    sql::transaction(message).query(statement, params).await
}

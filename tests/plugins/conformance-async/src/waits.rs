//! How the shared cases wait here.

use weir_sdk::http;
pub use weir_sdk::{
    kv::{delete_async as delete, get_async as get, set_async as set},
    sql::{execute_async as execute, query_async as query},
};

pub async fn send(request: http::Request) -> Result<http::Response, http::Error> {
    request.send_async().await
}

//! The `sql` and `kv` capabilities, through real components on real servers.

/// Runs each named `async fn(Server)` on each of these servers.
macro_rules! on_servers {
    ([$($server:ident),+]: $tests:tt) => {
        $(on_servers!($server: $tests);)+
    };
    ($server:ident: [$($test:ident),+ $(,)?]) => {
        mod $server {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::rig::Server::$server()).await;
            })+
        }
    };
}

mod claims;
#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod errors;
mod exactly_once;
mod guards;
mod init;
mod kv;
mod mysql;
mod order_sync;
mod pool;
mod pooler;
mod rig;
mod sessions;
mod stepped;
mod values;

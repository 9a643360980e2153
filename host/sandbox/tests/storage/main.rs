//! The `sql` and `kv` capabilities, through real components on real servers.

/// Runs each named `async fn(Server)` on PostgreSQL and on MariaDB.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::rig::Server::postgres()).await;
            })+
        }
        mod mariadb {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::rig::Server::mariadb()).await;
            })+
        }
    };
}

#[path = "../common/mod.rs"]
mod common;
mod exactly_once;
mod guards;
mod kv;
mod rig;
mod values;

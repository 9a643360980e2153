//! One suite for both stores. Each PostgreSQL test has a server of its own.

/// Runs each named `async fn(Place)` on SQLite and on PostgreSQL.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::place::Place::sqlite()).await;
            })+
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::place::Place::postgres()).await;
            })+
        }
    };
}

mod control;
mod fleet;
mod kv;
mod log;
mod opening;
mod outage;
mod place;
mod sharing;
mod traffic;

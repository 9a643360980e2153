//! The checks that are too slow for CI. Run them with `cargo xtask compat`.

mod alerts;
mod image;
mod interpreters;
mod kafka_reading;
mod managed;
mod msk;
#[path = "../e2e/operator.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod operator;
mod packages;
mod rabbitmq_cluster;
mod rocketmq;
#[path = "../e2e/scene.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod scene;
mod search_index;
mod upgrade;

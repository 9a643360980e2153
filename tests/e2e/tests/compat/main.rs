//! The checks that are too slow for CI. Run them with `cargo xtask compat`.

mod alerts;
mod kafka_reading;
mod managed;
mod msk;
mod rabbitmq_cluster;
mod rocketmq;
mod search_index;

//! What black-box tests and benchmarks need around the `weir` binary.
//!
//! It shares no code with the host, so a fault there cannot hide itself. Everything blocks, every wait
//! has a deadline, and a failure panics with its cause.

mod api;
mod broker;
mod config;
mod crowd;
mod group;
mod host;
mod kafka;
pub mod kafka_wire;
mod rabbitmq;
mod receiver;
mod record;
mod relay;
mod rocketmq;
mod site;
mod transaction;
mod usage;
mod wait;

pub use api::get_json;
pub use broker::Broker;
pub use config::{Config, plugin, weir_binary};
pub use crowd::Crowd;
pub use group::{Commit, Group};
pub use host::{Host, Output, Process, output_of, raise_open_files};
pub use kafka::Kafka;
pub use rabbitmq::Rabbitmq;
pub use receiver::{Receiver, Reply, Request, Switch};
pub use record::Record;
pub use relay::{Condition, Relay};
pub use rocketmq::{Rocketmq, RocketmqConnection};
pub use rustix::process::Signal;
pub use site::{Site, free_address, free_port};
pub use transaction::Transaction;
pub use usage::Usage;
pub use wait::{DEADLINE, eventually, eventually_within, throughout};

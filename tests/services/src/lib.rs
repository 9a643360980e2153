//! The real servers that Weir's tests run against.
//!
//! Servers listen on loopback only. What is missing is installed on first use, under
//! [`install::cache_dir`]; root is needed only for a Debian package that is not there yet.

pub mod certificates;
pub mod collector;
pub mod install;
pub mod kafka;
pub mod kubernetes;
pub mod mariadb;
pub mod mysql;
pub mod node;
pub mod oci;
pub mod opensearch;
pub mod pgbouncer;
pub mod postgres;
pub mod process;
pub mod prometheus;
pub mod rabbitmq;
pub mod registry;
pub mod rocketmq;
pub mod rust;

pub use collector::Collector;
pub use kafka::Kafka;
pub use kubernetes::Kubernetes;
pub use mariadb::Mariadb;
pub use mysql::Mysql;
pub use opensearch::Opensearch;
pub use pgbouncer::Pgbouncer;
pub use postgres::Postgres;
pub use rabbitmq::Rabbitmq;
pub use rocketmq::Rocketmq;

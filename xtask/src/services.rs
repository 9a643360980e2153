//! The shared servers, and stopping those that a task started.

use anyhow::{Context, Result};
use weir_services::{kafka, mariadb, mysql, pgbouncer, postgres, rabbitmq, registry, rocketmq};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Service {
    Kafka,
    Rabbitmq,
    Rocketmq,
    /// A schema registry
    Registry,
    Postgres,
    /// In transaction mode, in front of `postgres`, which it starts too
    Pgbouncer,
    Mariadb,
    Mysql,
}

impl Service {
    /// Returns whether this call started it.
    pub fn up(self) -> Result<bool> {
        match self {
            Self::Kafka => kafka::up(),
            Self::Rabbitmq => rabbitmq::up(),
            Self::Rocketmq => rocketmq::up(),
            Self::Registry => registry::up(),
            Self::Postgres => postgres::up(),
            Self::Pgbouncer => pgbouncer::up(),
            Self::Mariadb => mariadb::up(),
            Self::Mysql => mysql::up(),
        }
        .with_context(|| format!("cannot start {self:?}"))
    }

    pub fn down(self) -> Result<()> {
        match self {
            Self::Kafka => kafka::down(),
            Self::Rabbitmq => rabbitmq::down(),
            Self::Rocketmq => rocketmq::down(),
            Self::Registry => registry::down(),
            Self::Postgres => postgres::down(),
            Self::Pgbouncer => pgbouncer::down(),
            Self::Mariadb => mariadb::down(),
            Self::Mysql => mysql::down(),
        }
        .with_context(|| format!("cannot stop {self:?}"))
    }

    pub fn address(self) -> String {
        match self {
            Self::Kafka => kafka::SERVERS.to_owned(),
            Self::Rabbitmq => rabbitmq::URL.to_owned(),
            Self::Rocketmq => rocketmq::SERVERS.to_owned(),
            Self::Registry => registry::url(registry::PORT),
            Self::Postgres => postgres::url(postgres::PORT),
            Self::Pgbouncer => postgres::url(pgbouncer::PORT),
            Self::Mariadb => mariadb::url(mariadb::PORT),
            Self::Mysql => mysql::url(mysql::PORT),
        }
    }
}

/// Stops, when dropped, the services that were not up before.
pub struct Started(Vec<Service>);

pub fn start(services: &[Service]) -> Result<Started> {
    let mut started = Started(Vec::new());
    for &service in services {
        if service.up()? {
            started.0.push(service);
        }
    }
    Ok(started)
}

impl Drop for Started {
    fn drop(&mut self) {
        for error in self.0.iter().filter_map(|service| service.down().err()) {
            eprintln!("warning: {error:#}");
        }
    }
}

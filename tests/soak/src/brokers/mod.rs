//! All that differs between one kind of broker and another.

mod kafka;
mod rabbitmq;

use std::{collections::HashSet, path::Path, time::Duration};

use anyhow::{Result, ensure};
use weir_test_support::{Config, Record, Relay, Signal};

use crate::{
    plan::{Fault, HOSTS},
    stage::{Pipeline, RECEIPTS},
};

/// How long the cluster gets to take a message.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    Kafka,
    Rabbitmq,
}

/// For each host, one to each broker.
pub type Relays = [Vec<Relay>; HOSTS];

/// A cluster of three, with the pipelines' topics and the one for receipts.
pub trait Brokers: Sync {
    /// Adds what a host needs to consume through these relays.
    fn configure(&self, config: Config, host: usize, relays: &[Relay]) -> Config;

    /// Does not wait. A topic gets its messages in the order of these calls.
    fn send(&self, topic: &'static str, number: u32, key: &str, payload: &str) -> Result<()>;

    /// Fails unless the cluster has acknowledged all that was sent.
    fn flush(&self) -> Result<()>;

    /// The numbers of the messages that the cluster has had for a pipeline.
    fn offered(&self, topic: &str) -> HashSet<u32>;

    /// All that the hosts have written to a topic so far.
    fn read(&self, topic: &str) -> Vec<Record>;

    /// Waits until the cluster would hand no message out again.
    fn await_all_finished(&self, deadline: Duration);

    /// The broker that a fault strikes.
    fn node_for(&self, fault: &Fault) -> Result<usize> {
        Ok(fault.target)
    }

    fn stop(&self, node: usize, signal: Signal) -> Result<()>;

    fn start(&self, node: usize) -> Result<()>;

    fn signal(&self, node: usize, signal: Signal) -> Result<()>;

    fn keep_logs(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }
}

pub fn start(product: Product, protocol: Option<String>) -> Result<(Box<dyn Brokers>, Relays)> {
    ensure!(protocol.is_none() || product == Product::Kafka, "--protocol applies only to Kafka");
    let topics = Vec::from_iter(Pipeline::ALL.map(Pipeline::name).into_iter().chain([RECEIPTS]));
    match product {
        Product::Kafka => kafka::start(&topics, protocol.as_deref().unwrap_or("classic")),
        Product::Rabbitmq => rabbitmq::start(&topics),
    }
}

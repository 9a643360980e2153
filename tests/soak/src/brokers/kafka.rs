//! Three Kafka brokers. Each leads some partitions of every topic.

use std::{
    array,
    collections::HashSet,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext,
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use serde_json::{Value, json};
use weir_services::kafka::{Node, NodePorts, start_cluster};
use weir_test_support::{Config, Kafka, Record, Relay, Signal, eventually_within, free_port};

use super::{Brokers, DELIVERY_TIMEOUT, Relays};
use crate::{
    evidence::numbers_in,
    plan::{BROKERS, HOSTS},
    stage::Pipeline,
};

const PARTITIONS: i32 = 6;
const SESSION_TIMEOUT_MS: u32 = 6000;

/// Its parts are dropped in this order, clients before their servers.
struct KafkaCluster {
    host_properties: Value,
    producer: ThreadedProducer<Failures>,
    client: Kafka,
    nodes: Mutex<Vec<Node>>,
}

#[derive(Default)]
struct Failures(AtomicU32);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_err().into(), Ordering::Relaxed);
    }
}

pub fn start(topics: &[&str], protocol: &str) -> Result<(Box<dyn Brokers>, Relays)> {
    let listeners: [[u16; BROKERS]; HOSTS] = array::from_fn(|_| array::from_fn(|_| free_port()));
    let relays = listeners.map(|ports| Vec::from(ports.map(Relay::to)));
    let ports = array::from_fn(|broker| NodePorts {
        direct: free_port(),
        controller: free_port(),
        relayed: (0..HOSTS).map(|host| (listeners[host][broker], relays[host][broker].port())).collect(),
    });
    let nodes = Mutex::new(start_cluster(&ports)?);
    let client = Kafka::at(&addresses(ports.iter().map(|node| node.direct)));
    topics.iter().for_each(|topic| client.create_topic(topic, PARTITIONS, &[]));
    let producer = ClientConfig::new()
        .set("bootstrap.servers", client.servers())
        .set("enable.idempotence", "true")
        // With more, librdkafka can take a refused batch for written because the next one was.
        .set("max.in.flight", "1")
        .set("linger.ms", "50")
        .set("reconnect.backoff.max.ms", "1000")
        .set("message.timeout.ms", DELIVERY_TIMEOUT.as_millis().to_string())
        .create_with_context(Failures::default())?;
    let host_properties = match protocol {
        "classic" => json!({ "session.timeout.ms": SESSION_TIMEOUT_MS, "heartbeat.interval.ms": 500 }),
        _ => json!({ "group.protocol": protocol }),
    };
    Ok((Box::new(KafkaCluster { host_properties, producer, client, nodes }), relays))
}

fn addresses(ports: impl Iterator<Item = u16>) -> String {
    ports.map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

impl Brokers for KafkaCluster {
    fn configure(&self, config: Config, _: usize, relays: &[Relay]) -> Config {
        let servers = addresses(relays.iter().map(Relay::port));
        config.with(json!({ "broker": { "servers": servers, "properties": self.host_properties } }))
    }

    fn send(&self, topic: &'static str, _: u32, key: &str, payload: &str) -> Result<()> {
        Ok(self.producer.send(BaseRecord::to(topic).key(key).payload(payload)).map_err(|(error, _)| error)?)
    }

    fn flush(&self) -> Result<()> {
        self.producer.flush(DELIVERY_TIMEOUT)?;
        let failures = self.producer.context().0.load(Ordering::Relaxed);
        ensure!(failures == 0, "the cluster did not take {failures} records, so nothing can be judged");
        Ok(())
    }

    fn offered(&self, topic: &str) -> HashSet<u32> {
        numbers_in(&self.client.read(topic))
    }

    fn read(&self, topic: &str) -> Vec<Record> {
        self.client.read(topic)
    }

    fn await_all_finished(&self, deadline: Duration) {
        for topic in Pipeline::ALL.map(Pipeline::name) {
            let (ends, group) = (self.client.end_offsets(topic), self.client.group(topic, topic));
            eventually_within(deadline, &format!("{topic} has committed {ends:?}"), || {
                group.offsets().iter().zip(&ends).all(|(committed, end)| committed >= end)
            });
        }
    }

    fn stop(&self, node: usize, signal: Signal) -> Result<()> {
        self.nodes.lock()[node].stop(signal)
    }

    fn start(&self, node: usize) -> Result<()> {
        self.nodes.lock()[node].start()
    }

    fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        self.nodes.lock()[node].signal(signal)
    }
}

//! Three RabbitMQ nodes, and quorum queues with default settings: a message is deleted after 20 deliveries.

mod publisher;

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use lapin::{Channel, message::Delivery, options::BasicAckOptions};
use parking_lot::Mutex;
use serde_json::json;
use weir_services::rabbitmq::{Cluster, Node};
use weir_test_support::{
    Broker, Config, Rabbitmq, Record, Relay, Signal, eventually, eventually_within, free_port,
};

use self::publisher::{Outgoing, Publisher};
use super::{Brokers, Relays};
use crate::{
    plan::{BROKERS, Fault},
    stage::Pipeline,
};

const KEY_HEADER: &str = "customer";
const READ_TOGETHER: u16 = 2000;

/// Its parts are dropped in this order, clients before their servers.
struct RabbitmqCluster {
    publisher: Publisher,
    /// It connects only once all is healed.
    reader: Rabbitmq,
    /// Reading takes messages off their queue, so they are kept here.
    taken: Mutex<HashMap<String, Vec<Record>>>,
    cluster: Mutex<Cluster>,
}

pub fn start(queues: &[&str]) -> Result<(Box<dyn Brokers>, Relays)> {
    let cluster = Cluster::start(free_port)?;
    let urls = Vec::from_iter(cluster.nodes.iter().map(Node::url));
    // A queue's first leader is the node on which it is declared.
    for (queue, url) in queues.iter().zip(urls.iter().cycle()) {
        Rabbitmq::at(url, "quorum").create_queue(queue, &[]);
    }
    let relays = std::array::from_fn(|_| cluster.nodes.iter().map(Node::port).map(Relay::to).collect());
    let brokers = RabbitmqCluster {
        reader: Rabbitmq::at(&urls[0], "quorum"),
        publisher: Publisher::start(urls)?,
        taken: Mutex::default(),
        cluster: Mutex::new(cluster),
    };
    Ok((Box::new(brokers), relays))
}

impl Brokers for RabbitmqCluster {
    /// Each host lists another node first.
    fn configure(&self, config: Config, host: usize, relays: &[Relay]) -> Config {
        let urls =
            (host..host + BROKERS).map(|node| format!("amqp://127.0.0.1:{}", relays[node % BROKERS].port()));
        let broker = json!({ "kind": "rabbitmq", "servers": Vec::from_iter(urls).join(",") });
        let with_key = |config: Config, name| config.pipeline(name, json!({ "key_header": KEY_HEADER }));
        let config = Pipeline::ALL.map(Pipeline::name).into_iter().fold(config, with_key);
        config
            .pipeline(Pipeline::Mail.name(), json!({ "idempotency": { "id": "header:message-id" } }))
            .with(json!({ "broker": broker }))
    }

    fn send(&self, queue: &'static str, number: u32, key: &str, payload: &str) -> Result<()> {
        self.publisher.send(Outgoing { queue, number, key: key.to_owned(), payload: payload.to_owned() })
    }

    fn flush(&self) -> Result<()> {
        let resent = self.publisher.flush()?;
        println!("The producer sent {resent} messages again, for want of a confirm");
        Ok(())
    }

    fn offered(&self, queue: &str) -> HashSet<u32> {
        self.publisher.confirmed(queue)
    }

    fn read(&self, queue: &str) -> Vec<Record> {
        let mut taken = self.taken.lock();
        let records = taken.entry(queue.to_owned()).or_default();
        while let count @ 1.. = self.reader.count(queue).min(READ_TOGETHER.into()) {
            records
                .extend(self.reader.with_channel(async |channel| take(channel, queue, count as u16).await));
        }
        records.clone()
    }

    fn await_all_finished(&self, deadline: Duration) {
        for queue in Pipeline::ALL.map(Pipeline::name) {
            eventually_within(deadline, &format!("all of {queue} is acknowledged"), || {
                self.cluster.lock().unfinished(queue).is_ok_and(|count| count == 0)
            });
        }
    }

    /// Half the faults are for the leader of a source queue.
    fn node_for(&self, fault: &Fault) -> Result<usize> {
        if fault.relay.is_some() {
            return Ok(fault.target);
        }
        let queue = Pipeline::ALL[fault.target].name();
        let mut leader = None;
        eventually(&format!("{queue} has a leader"), || {
            leader = self.cluster.lock().node_of_queue(queue).ok();
            leader.is_some()
        });
        let leader = leader.unwrap_or(fault.target);
        println!("         {:?} strikes node {leader}, the leader of {queue}", fault.kind);
        Ok(leader)
    }

    fn stop(&self, node: usize, signal: Signal) -> Result<()> {
        self.cluster.lock().nodes[node].stop(signal)
    }

    fn start(&self, node: usize) -> Result<()> {
        self.cluster.lock().nodes[node].start()
    }

    fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        self.cluster.lock().nodes[node].signal(signal)
    }

    fn keep_logs(&self, dir: &Path) -> Result<()> {
        for (number, node) in self.cluster.lock().nodes.iter().enumerate() {
            fs::write(dir.join(format!("broker-{number}.log")), node.log())?;
        }
        Ok(())
    }
}

/// The consumer is cancelled before it acknowledges, so that it is handed no more than `count`.
async fn take(channel: &Channel, queue: &str, count: u16) -> lapin::Result<Vec<Record>> {
    channel.basic_qos(count, Default::default()).await?;
    let mut consumer =
        channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await?;
    let deliveries: Vec<_> = consumer.by_ref().take(count.into()).try_collect().await?;
    channel.basic_cancel(consumer.tag(), Default::default()).await?;
    channel.basic_ack(0, BasicAckOptions { multiple: true }).await?;
    Ok(deliveries.into_iter().map(record).collect())
}

fn record(Delivery { data, properties, .. }: Delivery) -> Record {
    let headers = properties.headers().iter().flatten();
    let texts = headers.filter_map(|(name, value)| Some((name.as_str(), value.as_long_string()?.as_bytes())));
    texts.fold(Record::new(data), |record, (name, value)| record.with_header(name, value))
}

//! The fleet and all around it. Each host reaches the brokers and the databases through relays of its own.

use std::{array, collections::HashSet, env, fs, path::PathBuf, sync::atomic::AtomicUsize, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use weir_services::{
    Postgres,
    kafka::{Node, NodePorts, start_cluster},
    postgres,
};
use weir_test_support::{Config, Host, Kafka, Relay, Site, eventually_within, free_port, plugin};

use crate::{
    checker::Promise,
    downstream::{Downstream, HOST_HEADER},
    evidence,
    plan::{BROKERS, HOSTS, PATIENCE},
};

const PARTITIONS: i32 = 6;
const SESSION_TIMEOUT_MS: u32 = 6000;
pub const RECEIPTS: &str = "receipts";

/// Each reads the topic of its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipeline {
    /// Posts each message.
    Orders,
    /// The same, behind the idempotency log.
    Mail,
    /// Writes SQL, and publishes a receipt.
    Payments,
}

impl Pipeline {
    pub const ALL: [Self; 3] = [Self::Orders, Self::Mail, Self::Payments];

    pub fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Mail => "mail",
            Self::Payments => "payments",
        }
    }

    pub fn promise(self) -> Promise {
        match self {
            Self::Orders => Promise::AtLeastOnce,
            Self::Mail => Promise::TwinsSkipped,
            Self::Payments => Promise::ExactlyOnce,
        }
    }
}

/// Its parts are dropped in this order, clients before their servers.
pub struct Stage {
    pub hosts: Vec<Mutex<Host>>,
    pub relays: Vec<Mutex<Vec<Relay>>>,
    pub downstream: Downstream,
    pub kafka: Kafka,
    pub brokers: Mutex<Vec<Node>>,
    pub store: Mutex<Postgres>,
    pub shop: Mutex<Postgres>,
    /// How often the shop's column has changed its type.
    pub migrations: AtomicUsize,
    _sites: [Site; 2],
}

impl Stage {
    pub fn set(seed: u64, protocol: &str, accounts: u64) -> Result<Self> {
        let sites = [Site::reserve(), Site::reserve()];
        let [store, shop] = sites.each_ref().map(|site| Postgres::start(site.dir(), site.port()));
        let (store, shop) = (store?, shop?);
        shop.sql(&evidence::schema(accounts))?;

        let listeners: [[u16; BROKERS]; HOSTS] = array::from_fn(|_| array::from_fn(|_| free_port()));
        let relays = listeners.map(|ports| {
            ports.into_iter().chain(sites.iter().map(Site::port)).map(Relay::to).collect::<Vec<_>>()
        });
        let ports = array::from_fn(|broker| NodePorts {
            direct: free_port(),
            controller: free_port(),
            relayed: (0..HOSTS).map(|host| (listeners[host][broker], relays[host][broker].port())).collect(),
        });
        let brokers = start_cluster(&ports)?;
        let kafka = Kafka::at(&addresses(ports.iter().map(|node| node.direct)));
        for topic in Pipeline::ALL.map(Pipeline::name).into_iter().chain([RECEIPTS]) {
            kafka.create_topic(topic, PARTITIONS, &[]);
        }

        let downstream = Downstream::start(seed);
        let start = |host| Host::start(&config(host, &relays[host], downstream.receiver.url(), protocol));
        let hosts = (0..HOSTS).map(start).map(Mutex::new).collect();
        Ok(Self {
            hosts,
            relays: relays.into_iter().map(Mutex::new).collect(),
            downstream,
            kafka,
            brokers: Mutex::new(brokers),
            store: Mutex::new(store),
            shop: Mutex::new(shop),
            migrations: AtomicUsize::new(0),
            _sites: sites,
        })
    }

    pub fn await_commits_of_all_that_is_there(&self, deadline: Duration) {
        let topics = Pipeline::ALL.map(Pipeline::name);
        for (topic, ends) in topics.map(|topic| (topic, self.kafka.end_offsets(topic))) {
            let group = self.kafka.group(topic, topic);
            eventually_within(deadline, &format!("{topic} has committed {ends:?}"), || {
                group.offsets().iter().zip(&ends).all(|(committed, end)| committed >= end)
            });
        }
    }

    pub fn stop_hosts(&self) {
        self.hosts.iter().for_each(|host| host.lock().stop());
    }

    pub fn swaps_seen(&self) -> usize {
        let paths = self.downstream.receiver.requests().into_iter().map(|request| request.path);
        paths.filter(|path| path.contains("/swap-")).collect::<HashSet<_>>().len()
    }

    pub fn keep_logs(&self) -> Result<PathBuf> {
        let dir = env::temp_dir().join(format!("weir-soak-{}", std::process::id()));
        fs::create_dir_all(&dir)?;
        for (number, host) in self.hosts.iter().enumerate() {
            fs::write(dir.join(format!("host-{number}.log")), host.lock().log())?;
        }
        Ok(dir)
    }
}

fn addresses(ports: impl Iterator<Item = u16>) -> String {
    ports.map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

fn config(host: usize, relays: &[Relay], receiver: &str, protocol: &str) -> Config {
    let [store, shop] = [BROKERS, BROKERS + 1].map(|relay| postgres::url(relays[relay].port()));
    let client = match protocol {
        "classic" => json!({ "session.timeout.ms": SESSION_TIMEOUT_MS, "heartbeat.interval.ms": 500 }),
        _ => json!({ "group.protocol": protocol }),
    };
    let mut config = Config::new(&addresses(relays[..BROKERS].iter().map(Relay::port)))
        .client_properties(client)
        .with(json!({ "store": { "url": store } }));
    for pipeline in Pipeline::ALL {
        let name = pipeline.name();
        let shared = json!({
            "topics": [name],
            "commit_interval": "200ms",
            "timeout": "5s",
            "retry": { "backoff": "50ms", "max_backoff": "1s", "patience": format!("{PATIENCE:?}") },
        });
        let own = match pipeline {
            Pipeline::Payments => json!({
                "handler": plugin("payments"),
                "settings": { "dialect": "postgres", "receipts": RECEIPTS },
                "allow": { "sql": shop, "publish": [RECEIPTS] },
                "concurrency": 16,
            }),
            _ => json!({
                "handler": plugin("webhook"),
                "settings": { "url": format!("{receiver}/{name}") },
                "allow": { "http": { "url": receiver, "headers": { HOST_HEADER: host.to_string() } } },
            }),
        };
        config = config.pipeline(name, shared).pipeline(name, own);
        if pipeline != Pipeline::Orders {
            config = config.pipeline(name, json!({ "idempotency": { "id": "json:/account" } }));
        }
    }
    config
}

//! How each kind of client is set up: Weir's defaults, then the user's properties, then what a promise needs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rdkafka::ClientConfig;
use weir_engine::Room;

use super::{
    native::{Client, Role},
    observer::Observer,
    properties,
};
use crate::{BrokerError, BrokerSettings};

const SESSION_TIMEOUT: &str = "session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "heartbeat.interval.ms";
const FETCH_WAIT: &str = "fetch.wait.max.ms";
const DEFAULT_DELIVERY_TIMEOUT: Duration = Duration::from_secs(20);

/// Kafka fetches by bytes, so a count of messages is reckoned at this size.
const NOMINAL_RECORD_BYTES: usize = 256;
const MIN_FETCH_BYTES: usize = 16 << 10;
const MAX_FETCH_BYTES: usize = 1 << 20;
/// Keeps a topic with very many partitions from being read in crumbs.
const MIN_RESPONSE_BYTES: usize = 256 << 10;

pub struct Clients {
    servers: String,
    properties: BTreeMap<String, String>,
    observer: Observer,
}

impl Clients {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        check_servers(&settings.servers)?;
        properties::check(&settings.properties)?;
        let observer = Observer::new(&settings.servers, properties::secrets(&settings.properties));
        let clients =
            Self { servers: settings.servers.clone(), properties: settings.properties.clone(), observer };
        // Properties that contradict each other, or name a missing file, show only when a client is made.
        for (role, mut config) in
            [(Role::Consumer, clients.member_config("check")), (Role::Producer, clients.producer_config())]
        {
            clients.create(role, config.remove("bootstrap.servers").set("log_level", "0"))?;
        }
        Ok(clients)
    }

    pub fn admin(&self) -> Result<Arc<Client>, BrokerError> {
        self.create(Role::Consumer, &self.groupless_config(&[]))
    }

    pub fn member(&self, group: &str) -> Result<Arc<Client>, BrokerError> {
        self.create(Role::Consumer, &self.member_config(group))
    }

    /// A client for feeds of `partitions` partitions, which together hold about `prefetch` at most.
    ///
    /// While a fetch waits for `linger` on idle partitions, no other is sent to that broker.
    pub fn reader(
        &self,
        prefetch: Room,
        partitions: usize,
        linger: Duration,
    ) -> Result<Arc<Client>, BrokerError> {
        // A feed holds two fetches, and a parsed record takes about twice its size on the wire.
        let budget = (prefetch.bytes / 4).min(prefetch.messages.saturating_mul(NOMINAL_RECORD_BYTES));
        let fetch_bytes = (budget / partitions.max(1)).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        let linger = linger.as_millis().to_string();
        let mut config = self.groupless_config(&[("fetch.queue.backoff.ms", "2"), (FETCH_WAIT, &linger)]);
        config
            .set("queued.min.messages", "4")
            .set("max.partition.fetch.bytes", fetch_bytes.to_string())
            // One record that waits pins the whole response that it came in.
            .set("fetch.max.bytes", fetch_bytes.max(MIN_RESPONSE_BYTES).to_string())
            .set("message.max.bytes", MIN_RESPONSE_BYTES.to_string())
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "error")
            .set("enable.partition.eof", "true");
        self.create(Role::Consumer, &config)
    }

    pub fn producer(&self, overrides: &[(&str, &str)]) -> Result<Arc<Client>, BrokerError> {
        let mut config = self.producer_config();
        config.extend(overrides.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        self.create(Role::Producer, &config)
    }

    /// Whether the broker, not the client, keeps the session's time.
    pub fn uses_consumer_protocol(&self) -> bool {
        self.properties
            .get("group.protocol")
            .is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
    }

    pub fn user_sets_fetch_wait(&self) -> bool {
        self.properties.contains_key(FETCH_WAIT)
    }

    pub fn session_timeout(&self) -> Option<Duration> {
        self.duration(SESSION_TIMEOUT)
    }

    pub fn delivery_timeout(&self) -> Duration {
        let set = self.duration("message.timeout.ms").or(self.duration("delivery.timeout.ms"));
        set.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_DELIVERY_TIMEOUT)
    }

    fn duration(&self, name: &str) -> Option<Duration> {
        self.properties.get(name)?.parse().ok().map(Duration::from_millis)
    }

    fn member_config(&self, group: &str) -> ClientConfig {
        let mut config = if self.uses_consumer_protocol() {
            let mut config = self.config(&[]);
            config.remove(SESSION_TIMEOUT).remove(HEARTBEAT_INTERVAL);
            config
        } else {
            // A member learns of a rebalance from its next heartbeat.
            let heartbeat =
                self.session_timeout().map_or(1000, |timeout| (timeout.as_millis() / 3).clamp(1, 1000));
            self.config(&[
                ("partition.assignment.strategy", "cooperative-sticky"),
                (HEARTBEAT_INTERVAL, &heartbeat.to_string()),
                ("topic.metadata.refresh.interval.ms", "5000"),
            ])
        };
        config.set("group.id", group);
        config
    }

    fn producer_config(&self) -> ClientConfig {
        let mut config = self.groupless_config(&[
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("topic.metadata.propagation.max.ms", "2000"),
        ]);
        config
            .remove("delivery.timeout.ms")
            .set("message.timeout.ms", self.delivery_timeout().as_millis().to_string())
            .set("enable.idempotence", "true")
            .set("acks", "all")
            // The broker judges the size, and the sink bounds the buffer: these are librdkafka's ceilings.
            .set("message.max.bytes", "1000000000")
            .set("queue.buffering.max.kbytes", i32::MAX.to_string())
            .set("queue.buffering.max.messages", "0");
        config
    }

    fn groupless_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config(defaults);
        for name in self.properties.keys().filter(|name| name.starts_with("group.")) {
            config.remove(name);
        }
        config
    }

    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("client.id", "weir"),
            ("reconnect.backoff.max.ms", "2000"),
            // Bootstrapping again has no backoff, and can leave a client stuck. Weir makes a new client instead.
            ("metadata.recovery.strategy", "none"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("log.thread.name", "false"),
            ("enable.metrics.push", "false"),
        ];
        let defaults =
            common.iter().chain(defaults).map(|&(name, value)| (name.to_owned(), value.to_owned()));
        let mut config: ClientConfig = defaults.chain(self.properties.clone()).collect();
        config
            .set("bootstrap.servers", &self.servers)
            .set("allow.auto.create.topics", "false")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false");
        config
    }

    fn create(&self, role: Role, config: &ClientConfig) -> Result<Arc<Client>, BrokerError> {
        Client::new(role, config, self.observer.sibling())
            .map_err(|fault| BrokerError::Config(format!("broker.properties: {}", fault.detail)))
    }
}

/// The value is not repeated, since a URL put here by mistake may hold a password.
fn check_servers(servers: &str) -> Result<(), BrokerError> {
    let is_address = |address: &str| {
        let has_port = address.contains(':') && !address.ends_with(']');
        let (host, port) = address.rsplit_once(':').filter(|_| has_port).unwrap_or((address, "9092"));
        let is_host =
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]%".contains(c));
        is_host && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    if servers.split(',').map(str::trim).all(is_address) {
        return Ok(());
    }
    Err(BrokerError::Config(
        "broker.servers: write HOST:PORT, or several with commas between, \
         such as \"kafka-1:9092,kafka-2:9092\""
            .into(),
    ))
}

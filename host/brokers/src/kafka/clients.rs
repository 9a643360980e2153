//! How each kind of client is set up: Weir's defaults, then the user's properties, then what a promise needs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use tracing::warn;

use super::{
    logins::{self, Logins},
    msk,
    native::{Client, FULL_QUEUE, FULL_QUEUE_BYTES, Role},
    observer::Observer,
    oidc, properties,
};
use crate::{BrokerError, BrokerSettings};

const SESSION_TIMEOUT: &str = "session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "heartbeat.interval.ms";
const FETCH_WAIT: &str = "fetch.wait.max.ms";
const DEFAULT_DELIVERY_TIMEOUT: Duration = Duration::from_secs(20);
/// The starts of the properties that say how to join a group or log in, on which old and new clients must agree.
const FIXED: [&str; 6] = ["group.", "aws.", "sasl.mechanism", "sasl.jaas.", "sasl.client.", "sasl.login."];

/// The largest batch that is sure to be read, once it is inflated.
pub const BATCH_LIMIT: &str = "receive.message.max.bytes";
const DEFAULT_BATCH_LIMIT: usize = 200_000_000;
/// librdkafka triples its buffer for a Zstandard batch until that fits, and gives up once the buffer is past its limit.
const ZSTD_GROWTH: usize = 3;
/// The least that librdkafka takes for a message's size, which no fetch may be below.
const MIN_FETCH_BYTES: usize = 1000;

/// What a reader's client is made with, and cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchLimits {
    pub response_bytes: usize,
    pub partition_bytes: usize,
    pub wait: Duration,
}

pub struct Clients {
    setup: Mutex<Arc<Setup>>,
    logins: Logins,
    oauth: Option<Arc<Mutex<oidc::Settings>>>,
    observer: Observer,
}

struct Setup {
    settings: BrokerSettings,
    /// Those of the settings, as librdkafka takes them.
    properties: BTreeMap<String, String>,
}

impl Clients {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        check_servers(&settings.servers)?;
        let mut properties = settings.properties.clone();
        let iam = msk::Settings::take(&settings.servers, &mut properties)?.map(msk::login);
        let oauth = oidc::Settings::take(&mut properties)?.map(Mutex::new).map(Arc::new);
        let login = iam.or_else(|| oauth.clone().map(oidc::login));
        properties::check(&properties)?;
        let observer = Observer::new(&settings.servers, properties::secrets(&settings.properties), login);
        let setup = Mutex::new(Arc::new(Setup { settings: settings.clone(), properties }));
        let clients = Self { setup, logins: Logins::default(), oauth, observer };
        // Properties that contradict each other, or name a missing file, show only when a client is made.
        for (role, mut config) in
            [(Role::Consumer, clients.member_config("check")), (Role::Producer, clients.producer_config())]
        {
            clients.create(role, config.remove("bootstrap.servers").set("log_level", "0"))?;
        }
        Ok(clients)
    }

    /// Clients that are made from now on get these settings. Those that run can take only a user and a password.
    pub fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError> {
        let old = &self.setup().settings;
        if old == settings {
            return Ok(());
        }
        old.keeps(&FIXED, settings)?;
        let checked = Self::new(settings)?;
        if let Some((own, new)) = self.oauth.as_ref().zip(checked.oauth.as_ref()) {
            *own.lock() = new.lock().clone();
        }
        self.observer.renew(&settings.servers, properties::secrets(&settings.properties));
        *self.setup.lock() = checked.setup();
        self.logins.renew(settings);
        let others =
            old.changed(settings).filter(|name| !logins::PROPERTIES.contains(name) && *name != oidc::SECRET);
        for setting in others.chain((old.servers != settings.servers).then_some("broker.servers")) {
            warn!(setting, "only new Kafka clients get the new value; restart the host so that all do");
        }
        Ok(())
    }

    pub fn admin(&self) -> Result<Arc<Client>, BrokerError> {
        self.create(Role::Consumer, &self.groupless_config(&[]))
    }

    pub fn member(&self, group: &str) -> Result<Arc<Client>, BrokerError> {
        self.create(Role::Consumer, &self.member_config(group))
    }

    pub fn reader(&self, limits: FetchLimits) -> Result<Arc<Client>, BrokerError> {
        let mut config = self.fetching_config(limits);
        config.set("isolation.level", "read_committed").set("auto.offset.reset", "error");
        self.create(Role::Consumer, &config)
    }

    /// Goes back to where a log was cut, which a client that may not reset its offset only puts in words.
    pub fn truncation_probe(&self, wait: Duration) -> Result<Arc<Client>, BrokerError> {
        let limits = FetchLimits { response_bytes: MIN_FETCH_BYTES, partition_bytes: MIN_FETCH_BYTES, wait };
        let mut config = self.fetching_config(limits);
        config.set("isolation.level", "read_uncommitted").set("auto.offset.reset", "earliest");
        self.create(Role::Consumer, config.remove("fetch.min.bytes"))
    }

    pub fn producer(&self, overrides: &[(&str, &str)]) -> Result<Arc<Client>, BrokerError> {
        let mut config = self.producer_config();
        // librdkafka's other name for this would compete with it.
        if overrides.iter().any(|(name, _)| *name == "compression.type") {
            config.remove("compression.codec");
        }
        config.extend(overrides.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        self.create(Role::Producer, &config)
    }

    /// Whether the broker, not the client, keeps the session's time.
    pub fn uses_consumer_protocol(&self) -> bool {
        self.setup()
            .properties
            .get("group.protocol")
            .is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
    }

    pub fn is_classic_static_member(&self) -> bool {
        self.setup().properties.contains_key("group.instance.id") && !self.uses_consumer_protocol()
    }

    pub fn fetch_wait(&self) -> Option<Duration> {
        self.duration(FETCH_WAIT)
    }

    pub fn batch_limit(&self) -> usize {
        self.setup()
            .properties
            .get(BATCH_LIMIT)
            .and_then(|bytes| bytes.parse().ok())
            .unwrap_or(DEFAULT_BATCH_LIMIT)
    }

    pub fn session_timeout(&self) -> Option<Duration> {
        self.duration(SESSION_TIMEOUT)
    }

    pub fn delivery_timeout(&self) -> Duration {
        let set = self.duration("message.timeout.ms").or(self.duration("delivery.timeout.ms"));
        set.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_DELIVERY_TIMEOUT)
    }

    fn setup(&self) -> Arc<Setup> {
        self.setup.lock().clone()
    }

    fn duration(&self, name: &str) -> Option<Duration> {
        self.setup().properties.get(name)?.parse().ok().map(Duration::from_millis)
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

    fn fetching_config(&self, limits: FetchLimits) -> ClientConfig {
        let mut config = self.groupless_config(&[("fetch.queue.backoff.ms", "1")]);
        let most = self.batch_limit().max(limits.response_bytes).saturating_mul(ZSTD_GROWTH);
        config
            .set(FETCH_WAIT, limits.wait.as_millis().to_string())
            .set("queued.min.messages", FULL_QUEUE.to_string())
            .set("queued.max.messages.kbytes", (FULL_QUEUE_BYTES >> 10).to_string())
            .set("max.partition.fetch.bytes", limits.partition_bytes.to_string())
            .set("fetch.max.bytes", limits.response_bytes.to_string())
            .set("message.max.bytes", limits.response_bytes.to_string())
            .set(BATCH_LIMIT, most.min(i32::MAX as usize).to_string())
            .set("enable.partition.eof", "true");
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
        for name in self.setup().properties.keys().filter(|name| name.starts_with("group.")) {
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
        let setup = self.setup();
        let mut config: ClientConfig = defaults.chain(setup.properties.clone()).collect();
        // The OpenSSL inside Weir does not know where this system keeps its authorities.
        let names_authorities =
            ["ssl.ca.location", "ssl.ca.pem"].iter().any(|name| config.get(name).is_some())
                || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
        if !names_authorities {
            config.set("ssl.ca.location", "probe");
        }
        config
            // Only a client that fetches sets it, along with the sizes that must fit in it.
            .remove(BATCH_LIMIT)
            .set("bootstrap.servers", &setup.settings.servers)
            .set("allow.auto.create.topics", "false")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false");
        config
    }

    fn create(&self, role: Role, config: &ClientConfig) -> Result<Arc<Client>, BrokerError> {
        let client = Client::new(role, config, self.observer.sibling())
            .map_err(|fault| BrokerError::Config(format!("broker.properties: {}", fault.detail)))?;
        self.logins.serve(&client);
        // A client that only checks the properties asks for no token.
        if let Some(login) = self.observer.token_login().filter(|_| config.get("bootstrap.servers").is_some())
        {
            login.serve(client.clone());
        }
        Ok(client)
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

//! The whole file, and the keys at its top.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use weir_brokers::BrokerSettings;
use weir_formats::RegistrySettings;
use weir_store::Location;

use crate::{
    admin::{Admin, admin},
    alerts::{Alerts, alerts},
    broker::{Broker, broker},
    document::{Document, UnreadSecrets, read_text},
    environment::Environment,
    error::{ConfigError, Result, suggest},
    log::{Log, log},
    node::Node,
    pipeline::Pipeline,
    pipelines::pipelines,
    prometheus::{BrokerQueries, prometheus},
    reader::{Reader, table},
    registry::schema_registry,
    secret::{Secret, database_url},
    shape::Shape,
    units::HOUR,
    values::{duration, path},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// As the user gave it.
    pub path: PathBuf,
    pub data_dir: PathBuf,
    pub drain_timeout: Duration,
    pub admin: Admin,
    pub log: Log,
    pub alerts: Option<Alerts>,
    pub prometheus_url: Option<Secret>,
    pub broker_queries: BrokerQueries,
    pub schema_registry: Option<RegistrySettings>,
    pub pipelines: BTreeMap<String, Pipeline>,
    broker: Broker,
    store_url: Option<Secret>,
    unread_secrets: UnreadSecrets,
    /// The file as it was read, and likewise each file that holds a secret.
    text: Secret,
    secret_files: Vec<(PathBuf, Secret)>,
}

pub fn config() -> Reader<Config> {
    table! {
        /// The host's own directory; give each host a different one. It holds the SQLite store or the local
        /// copy of a shared one, the admin tokens and compiled plugins. On RabbitMQ it also holds deliveries
        /// that do not fit in the window.
        data_dir: directory().or("weir-data"),
        /// The longest that a shutdown takes. Running calls get 40% of this time to finish, also in a
        /// rebalance.
        drain_timeout: duration(Duration::ZERO..=HOUR).or("20s"),
        /// Where the messages are.
        broker: broker(),
        /// Where the schemas of Avro, Protobuf and JSON Schema records are.
        schema_registry: schema_registry(),
        /// What hosts share.
        store: table! {
            /// A `postgres://` URL, for hosts that share overrides, the journal, an idempotency log or `kv`.
            url: database_url(&["postgres", "postgresql"]).optional().unless_set("SQLite in `data_dir`"),
            => |_| Ok(url.map(Secret))
        },
        /// The admin API.
        admin: admin(),
        /// The host's log.
        log: log(),
        /// A Prometheus server that Weir may query.
        prometheus: prometheus(),
        /// A webhook that is told about problems.
        alerts: alerts(),
        /// One table for each consumer group, by name.
        pipelines: pipelines(),
        => |node| {
            let (prometheus_url, broker_queries) = prometheus;
            Ok(Config {
                path: node.document.path.clone(),
                store_url: store,
                unread_secrets: node.document.unread_secrets.as_ref().map(RefCell::take).unwrap_or_default(),
                text: Secret(node.document.text().to_owned()),
                secret_files: node.document.secret_files.take().into_iter().map(|(path, text)| (path, Secret(text))).collect(),
                schema_registry, data_dir, drain_timeout, admin, log, alerts, prometheus_url, broker_queries, pipelines,
                broker,
            })
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(path, Environment::of_process(), false)
    }

    /// Ignores the environment, for a file that Weir wrote itself.
    pub fn load_file_only(path: &Path) -> Result<Self> {
        Self::read(path, Environment::from_iter([]), false)
    }

    /// Loads even if secrets cannot be read, for a command that needs only some of them. Such a secret is
    /// left out, or if it is a URL it gets the host [`UNREAD_HOST`](crate::UNREAD_HOST).
    ///
    /// Call [`Self::require_secrets`] before using a part that may hold one.
    pub fn load_lenient(path: &Path) -> Result<Self> {
        Self::read(path, Environment::of_process(), true)
    }

    pub fn has_secret_files(&self) -> bool {
        !self.secret_files.is_empty()
    }

    /// `None` unless a file that holds a secret has changed. Edits to the configuration itself are not taken.
    pub fn with_changed_secrets(&self) -> Option<Result<Self>> {
        let is_same = |(path, held): &(PathBuf, Secret)| read_text(path).is_ok_and(|text| text == held.0);
        let read_again = || Self::parse(&self.path, Some(&self.text.0), Environment::of_process(), false);
        (!self.secret_files.iter().all(is_same)).then(read_again)
    }

    /// Refuses, as [`Self::load`] does, a secret at or below these keys that could not be read.
    pub fn require_secrets(&self, keys: &[&str]) -> Result<()> {
        let is_below = |place: &[String]| place.get(..keys.len()).is_some_and(|start| start == keys);
        match self.unread_secrets.iter().find(|(place, _)| is_below(place)) {
            Some((_, refusal)) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    /// The refusal of each secret that could not be read.
    pub fn unread_secrets(&self) -> impl Iterator<Item = &ConfigError> {
        self.unread_secrets.iter().map(|(_, refusal)| refusal)
    }

    pub fn broker_settings(&self) -> BrokerSettings {
        self.broker.settings()
    }

    pub fn store_location(&self) -> Location {
        match &self.store_url {
            Some(url) => Location::Postgres(url.0.clone()),
            None => Location::Sqlite(self.data_dir.clone()),
        }
    }

    /// Whether all but the pipelines and the tokens is the same.
    pub fn same_host_as(&self, other: &Self) -> bool {
        let host = |config: &Self| {
            let (path, pipelines, secret_files) = Default::default();
            let admin = Admin { token: None, read_token: None, tokens: Vec::new(), ..config.admin.clone() };
            Self { path, pipelines, secret_files, admin, text: Secret(String::new()), ..config.clone() }
        };
        host(self) == host(other)
    }

    pub fn pipeline(&self, name: &str) -> Result<&Pipeline> {
        self.pipelines.get(name).ok_or_else(|| {
            let names: Vec<_> = self.pipelines.keys().map(String::as_str).collect();
            let problem = format!("has no pipeline {name:?}; {}", suggest(name, &names));
            ConfigError::at(self.path.display(), problem)
        })
    }

    pub(crate) fn read(path: &Path, environment: Environment, is_lenient: bool) -> Result<Self> {
        Self::parse(path, None, environment, is_lenient)
    }

    fn parse(path: &Path, text: Option<&str>, environment: Environment, is_lenient: bool) -> Result<Self> {
        let reader = config();
        let mut document = Document::read(path, text, environment, &reader.shape)?;
        document.unread_secrets = is_lenient.then(RefCell::default);
        let root = Node::root(&document);
        check_placement(&root, &reader.shape)?;
        reader.read(&root)
    }
}

/// In TOML a line belongs to the heading above it, which is easily forgotten when adding one at the end.
fn check_placement(root: &Node, shape: &Shape) -> Result<()> {
    let pipelines = root.get("pipelines");
    let pipeline_keys = shape.get("pipelines").map(Shape::names).unwrap_or_default();
    for parent in [root, &pipelines] {
        let mut keys = pipeline_keys.iter().map(|key| parent.get(key));
        if let Some(misplaced) = keys.find(|key| key.is_set() && !key.is_table()) {
            return Err(
                misplaced.error("belongs to one pipeline; put it under a heading such as [pipelines.orders]")
            );
        }
    }
    let (sections, plain): (Vec<_>, Vec<_>) = shape.keys.iter().partition(|key| key.shape.is_table());
    let sections = sections.iter().filter(|key| key.name != "pipelines").map(|key| root.get(key.name));
    for table in sections.chain(pipelines.entries()?) {
        if let Some(misplaced) = plain.iter().map(|key| table.get(key.name)).find(Node::is_set) {
            return Err(misplaced.error("belongs to no table; move it above the first [heading]"));
        }
    }
    Ok(())
}

fn directory() -> Reader<PathBuf> {
    path().then(|path, node| match path.exists() && !path.is_dir() {
        true => Err(node.error(format!("{} is a file; name a directory", path.display()))),
        false => Ok(path),
    })
}

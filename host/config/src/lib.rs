//! The configuration: a TOML file, then `WEIR_*` variables.
//!
//! A [`Config`] is resolved and valid: defaults are filled in, paths are absolute and secrets are read.
//! Loading touches no network. A refusal names the place and the mend, and never quotes a secret.

mod admin;
mod alerts;
mod allow;
mod backlog;
mod broker;
mod broker_queries;
mod degradation;
mod document;
pub mod durations;
mod environment;
mod error;
mod flow;
mod node;
mod pipeline;
mod playbook;
pub mod plugin;
mod schema;
mod secret;
mod source;
#[cfg(test)]
mod tests;
mod topics;
mod units;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use weir_brokers::{BrokerKind, BrokerSettings};
use weir_store::Location;

pub use self::{
    admin::{Admin, AdminTls},
    alerts::Alerts,
    allow::Allow,
    broker_queries::BrokerQueries,
    degradation::MAX_PRIORITY_VALUES,
    error::ConfigError,
    flow::Flow,
    pipeline::{MAX_CONCURRENCY, Pipeline, RATES},
    playbook::Playbook,
    schema::schema_text,
    secret::Secret,
};
use self::{
    broker::Broker,
    document::Document,
    environment::Environment,
    node::{Node, Result},
    units::{HOUR, SECOND},
};

const SCALARS: [&str; 2] = ["data_dir", "drain_timeout"];
const SECTIONS: [&str; 7] = ["broker", "store", "admin", "log", "prometheus", "alerts", "pipelines"];

#[derive(Clone, Debug)]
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
    pub pipelines: BTreeMap<String, Pipeline>,
    broker: Broker,
    store_url: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub level: LevelFilter,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(path, Environment::of_process())
    }

    /// Ignores the environment, for a file that Weir wrote itself.
    pub fn load_file_only(path: &Path) -> Result<Self> {
        Self::read(path, Environment::from_iter([]))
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

    /// Whether all but the pipelines is the same.
    pub fn same_host_as(&self, other: &Self) -> bool {
        let Self {
            path: _,
            pipelines: _,
            data_dir,
            drain_timeout,
            admin,
            log,
            broker,
            store_url,
            prometheus_url,
            broker_queries,
            alerts,
        } = self;
        *broker_queries == other.broker_queries
            && *alerts == other.alerts
            && *prometheus_url == other.prometheus_url
            && (data_dir, drain_timeout, admin, log, broker, store_url)
                == (
                    &other.data_dir,
                    &other.drain_timeout,
                    &other.admin,
                    &other.log,
                    &other.broker,
                    &other.store_url,
                )
    }

    pub fn pipeline(&self, name: &str) -> Result<&Pipeline> {
        self.pipelines.get(name).ok_or_else(|| {
            let names: Vec<_> = self.pipelines.keys().map(String::as_str).collect();
            let problem = format!("has no pipeline {name:?}; {}", error::suggest(name, &names));
            ConfigError::at(self.path.display(), problem)
        })
    }

    fn read(path: &Path, environment: Environment) -> Result<Self> {
        let document = Document::read(path, environment)?;
        let root = document.root();
        check_placement(&root)?;
        root.only(&[SCALARS.as_slice(), &SECTIONS].concat())?;
        let broker = Broker::read(&root.get("broker"))?;
        Ok(Self {
            path: path.to_owned(),
            data_dir: data_dir(&root.get("data_dir"))?,
            drain_timeout: root.get("drain_timeout").duration(Duration::ZERO..=HOUR)?.unwrap_or(20 * SECOND),
            admin: Admin::read(&root.get("admin"))?,
            log: log(&root.get("log"))?,
            alerts: Alerts::read(&root.get("alerts"))?,
            prometheus_url: flow::prometheus_url(&root.get("prometheus"))?,
            broker_queries: BrokerQueries::read(&root.get("prometheus"))?,
            store_url: store_url(&root.get("store"))?,
            pipelines: pipelines(&root.get("pipelines"), broker.kind)?,
            broker,
        })
    }
}

impl Default for Log {
    fn default() -> Self {
        Self { level: LevelFilter::INFO, format: LogFormat::Text }
    }
}

/// In TOML a line belongs to the heading above it, which is easily forgotten when adding one at the end.
fn check_placement(root: &Node) -> Result<()> {
    for parent in [root.clone(), root.get("pipelines")] {
        let is_plain = |node: &Node| node.value.is_some_and(|value| !value.is_object());
        if let Some(misplaced) = pipeline::KEYS.map(|key| parent.get(key)).into_iter().find(is_plain) {
            return Err(
                misplaced.error("belongs to one pipeline; put it under a heading such as [pipelines.orders]")
            );
        }
    }
    let pipelines = root.get("pipelines").entries()?.into_iter().map(|(_, pipeline)| pipeline);
    let tables = ["broker", "store", "admin", "log", "prometheus", "alerts"]
        .map(|section| root.get(section))
        .into_iter()
        .chain(pipelines);
    match tables.flat_map(|table| SCALARS.map(|key| table.get(key))).find(Node::is_set) {
        Some(misplaced) => Err(misplaced.error("belongs to no table; move it above the first [heading]")),
        None => Ok(()),
    }
}

fn data_dir(node: &Node) -> Result<PathBuf> {
    let path = node.path()?.unwrap_or_else(|| node.document.directory.join("weir-data"));
    if path.exists() && !path.is_dir() {
        return Err(node.error(format!("{} is a file; name a directory", path.display())));
    }
    Ok(path)
}

fn log(node: &Node) -> Result<Log> {
    const LEVELS: [(&str, LevelFilter); 5] = [
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ];
    const FORMATS: [(&str, LogFormat); 2] = [("text", LogFormat::Text), ("json", LogFormat::Json)];
    node.only(&["level", "format"])?;
    let default = Log::default();
    Ok(Log {
        level: node.get("level").choice(&LEVELS)?.unwrap_or(default.level),
        format: node.get("format").choice(&FORMATS)?.unwrap_or(default.format),
    })
}

fn store_url(node: &Node) -> Result<Option<Secret>> {
    node.only(&["url"])?;
    let url = node.get("url");
    url.is_set().then(|| allow::database_url(&url, &["postgres", "postgresql"]).map(Secret)).transpose()
}

fn pipelines(node: &Node, broker: BrokerKind) -> Result<BTreeMap<String, Pipeline>> {
    let mut pipelines = BTreeMap::new();
    for (name, table) in node.entries()? {
        pipelines.insert(name.to_owned(), Pipeline::read(name, &table, broker)?);
    }
    if pipelines.is_empty() {
        return Err(
            node.error("there are none; add a table such as [pipelines.orders], with `topics` and `handler`")
        );
    }
    topics::check_ownership(node, &pipelines)?;
    Ok(pipelines)
}

//! All that the demo's host needs around it: a broker, a shop and a configuration file.

use std::{collections::HashMap, fs, sync::Arc};

use anyhow::{Context, Result};
use tempfile::TempDir;
use weir_brokers::{Broker, EmbeddedCluster};
use weir_config::Config;
use weir_core::{Priority, side::SideTopic};

use super::{
    orders::{Order, TOPIC},
    shop::Shop,
};

pub const PIPELINE: &str = "orders";
const PARTITIONS: i32 = 4;

/// Orders by partition and offset.
pub type Log = HashMap<(i32, i64), Order>;

pub struct Stage {
    pub config: Config,
    pub shop: Shop,
    pub broker: Arc<dyn Broker>,
    dead_letter_topic: String,
    deferred_topics: [String; 3],
    // Dropped last, so that no client sees its broker go.
    _cluster: EmbeddedCluster,
    _directory: TempDir,
}

impl Stage {
    pub async fn build() -> Result<Self> {
        let directory = TempDir::with_prefix("weir-demo-").context("set TMPDIR to a writable directory")?;
        let cluster = EmbeddedCluster::start()?;
        let shop = Shop::open().await.context("cannot listen on 127.0.0.1")?;

        let path = directory.path().join("weir.toml");
        fs::write(&path, configuration(&cluster.servers(), &shop.url))?;
        let config = Config::load_file_only(&path)?;

        // The embedded broker has no admin calls, so the host cannot create its side topics.
        let pipeline = config.pipeline(PIPELINE)?;
        let dead_letter_topic = pipeline.side_topic(SideTopic::DeadLetters);
        let deferred_topics = [Priority::Important, Priority::Normal, Priority::Background]
            .map(|class| pipeline.side_topic(SideTopic::Deferred(class)));
        let replay_topic = pipeline.side_topic(SideTopic::Replay);
        cluster.create_topic(TOPIC, PARTITIONS)?;
        for topic in deferred_topics.iter().chain([&dead_letter_topic, &replay_topic]) {
            cluster.create_topic(topic, PARTITIONS)?;
        }
        cluster.create_topic(&format!("{dead_letter_topic}.replayed"), 1)?;
        let broker = weir_runtime::connect(&config)?;
        Ok(Self {
            config,
            shop,
            broker,
            dead_letter_topic,
            deferred_topics,
            _cluster: cluster,
            _directory: directory,
        })
    }

    pub async fn dead_letters(&self) -> Result<Vec<Order>> {
        Ok(self.read(&self.dead_letter_topic).await?.into_values().collect())
    }

    pub async fn deferred(&self) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for topic in &self.deferred_topics {
            orders.extend(self.read(topic).await?.into_values());
        }
        Ok(orders)
    }

    /// What the broker still has of a topic.
    pub async fn read(&self, topic: &str) -> Result<Log> {
        let mut browser = self.broker.browse(topic).await?;
        let mut log = Log::new();
        while let Some((partition, record)) = browser.next().await? {
            let order = serde_json::from_slice(record.payload.as_deref().unwrap_or_default());
            let order = order.with_context(|| format!("{topic} holds something other than an order"))?;
            log.insert((partition, record.offset.0), order);
        }
        Ok(log)
    }
}

fn configuration(servers: &str, url: &str) -> String {
    format!(
        r#"
        broker.servers = "{servers}"
        admin.listen = "127.0.0.1:0"

        [pipelines.{PIPELINE}]
        topics = ["{TOPIC}"]
        handler = "builtin:webhook"
        settings.url = "{url}"
        allow = {{ http = ["{url}"], reorder = true }}
        priority.from = "json:/priority"
        concurrency = 64
        sla = "10s"
        retry = {{ backoff = "100ms", max_backoff = "1s" }}
        "#
    )
}

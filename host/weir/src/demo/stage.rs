//! All that the demo's host needs around it: a broker, a shop, a plugin and a configuration file.

use std::{fs, sync::Arc};

use anyhow::{Context, Result};
use tempfile::TempDir;
use weir_brokers::{Broker, EmbeddedCluster};
use weir_engine::side::SideTopic;

use super::{
    orders::{Order, TOPIC},
    shop::Shop,
};
use crate::{config::Config, host};

/// Prebuilt, so that a newcomer needs no WebAssembly toolchain. `cargo xtask plugins --refresh-demo` renews it.
const WEBHOOK: &[u8] = include_bytes!("../../assets/webhook.wasm");
const PARTITIONS: i32 = 4;

pub struct Stage {
    pub config: Config,
    pub shop: Shop,
    pub broker: Arc<dyn Broker>,
    dead_letter_topic: String,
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
        fs::write(directory.path().join("webhook.wasm"), WEBHOOK)?;
        fs::write(&path, configuration(&cluster.servers(), &shop.url))?;
        let config = Config::load_file_only(&path)?;

        // The embedded broker has no admin calls, so the host cannot create its side topics.
        let pipeline = config.pipeline("orders")?;
        let dead_letter_topic = pipeline.side_topic(SideTopic::DeadLetters);
        for topic in [TOPIC, &dead_letter_topic, &pipeline.side_topic(SideTopic::Replay)] {
            cluster.create_topic(topic, PARTITIONS)?;
        }
        let broker = host::connect(&config)?;
        Ok(Self { config, shop, broker, dead_letter_topic, _cluster: cluster, _directory: directory })
    }

    pub async fn dead_letters(&self) -> Result<Vec<Order>> {
        let mut browser = self.broker.browse(&self.dead_letter_topic).await?;
        let mut orders = Vec::new();
        while let Some((_, record)) = browser.next().await? {
            let order = serde_json::from_slice(record.payload.as_deref().unwrap_or_default());
            orders.push(order.context("a dead letter is not the order that was sent")?);
        }
        Ok(orders)
    }
}

fn configuration(servers: &str, url: &str) -> String {
    format!(
        r#"
        broker.servers = "{servers}"
        admin.listen = "127.0.0.1:0"

        [pipelines.orders]
        topics = ["{TOPIC}"]
        handler = "webhook.wasm"
        settings.url = "{url}"
        allow.http = ["{url}"]
        retry = {{ backoff = "100ms", max_backoff = "1s" }}
        "#
    )
}

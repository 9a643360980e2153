//! The seam between Weir and message brokers.
//!
//! The rest of Weir knows partitions, epochs and checkpoints, and no broker by name. A broker
//! that acknowledges single messages presents each queue as a partition, numbers its deliveries,
//! and acknowledges the ones that a checkpoint covers. What a broker cannot do is in `kind.rs`.

// The back ends share helpers, of which one alone leaves some unused.
#![cfg_attr(not(all(feature = "kafka", feature = "rabbitmq", feature = "rocketmq")), allow(dead_code))]

mod bookmarks;
mod broker;
mod browse;
mod error;
#[cfg(feature = "kafka")]
mod kafka;
mod kind;
mod mailbox;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
#[cfg(feature = "rocketmq")]
mod rocketmq;
mod settings;
mod source;
mod subscription;
#[cfg(any(feature = "rabbitmq", feature = "rocketmq"))]
mod tls;

use std::sync::Arc;

pub use bookmarks::{Bookmark, Bookmarks};
pub use broker::{Broker, NewTopic, Sink, StartingPoint, TopicInfo};
pub use browse::{Browser, Glance, Replayed, Replayer, Stretch};
pub use error::{BrokerError, SendError};
#[cfg(feature = "kafka")]
pub use kafka::EmbeddedCluster;
pub use kind::{Ability, BrokerKind, Naming};
pub use settings::BrokerSettings;
pub use source::{Assignment, Oversize, Source, SourceEvent};
pub use subscription::{SideRules, Start, Subscription, has_one_of, side_group};

/// Fits the process to this many pipelines. To be called before they are loaded.
pub fn expect_pipelines(_count: usize) {
    #[cfg(feature = "kafka")]
    kafka::expect_pipelines(_count);
}

/// Trades a little speed for memory, for the rest of the process's life.
pub fn forgo_huge_pages() {
    #[cfg(feature = "kafka")]
    kafka::forgo_huge_pages();
}

/// Checks the settings and prepares a connection. The broker need not be up.
pub fn connect(settings: &BrokerSettings) -> Result<Arc<dyn Broker>, BrokerError> {
    match settings.kind {
        #[cfg(feature = "kafka")]
        BrokerKind::Kafka => Ok(Arc::new(kafka::Kafka::new(settings)?)),
        #[cfg(feature = "rabbitmq")]
        BrokerKind::Rabbitmq => Ok(Arc::new(rabbitmq::Rabbitmq::new(settings)?)),
        #[cfg(feature = "rocketmq")]
        BrokerKind::Rocketmq => Ok(Arc::new(rocketmq::Rocketmq::new(settings)?)),
        #[allow(unreachable_patterns, reason = "a build may lack some back ends")]
        kind => Err(BrokerError::Config(format!(
            "this build has no back end for {kind}; build Weir with the cargo feature `{}`",
            kind.name()
        ))),
    }
}

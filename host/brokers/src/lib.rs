//! The seam between Weir and message brokers.
//!
//! The rest of Weir knows partitions, epochs and checkpoints, and no broker by name. A broker
//! that acknowledges single messages presents each queue as a partition, numbers its deliveries,
//! and acknowledges the ones that a checkpoint covers.

mod broker;
mod browse;
mod error;
mod kafka;
mod settings;
mod source;

use std::sync::Arc;

pub use broker::{Broker, NewTopic, Sink, Start, StartingPoint, Subscription, TopicInfo, side_group};
pub use browse::{Browser, Replayed, Replayer, Stretch};
pub use error::{BrokerError, SendError};
pub use kafka::EmbeddedCluster;
pub use settings::{BrokerKind, BrokerSettings};
pub use source::{Assignment, Source, SourceEvent};

/// Checks the settings and prepares a connection. The broker need not be up.
pub fn connect(settings: &BrokerSettings) -> Result<Arc<dyn Broker>, BrokerError> {
    match settings.kind {
        BrokerKind::Kafka => Ok(Arc::new(kafka::Kafka::new(settings)?)),
    }
}

//! The seam between Weir and message brokers.
//!
//! The rest of Weir knows partitions, epochs and checkpoints, and no broker by name. A broker
//! that acknowledges single messages presents each queue as a partition, numbers its deliveries,
//! and acknowledges the ones that a checkpoint covers.

mod broker;
mod error;
mod settings;
mod source;

pub use broker::{Broker, NewTopic, Sink, Start, StartingPoint, Subscription, TopicInfo};
pub use error::{BrokerError, SendError};
pub use settings::{BrokerKind, BrokerSettings};
pub use source::{Assignment, Source, SourceEvent};

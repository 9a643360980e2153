//! Reads partitions outside any group, within a budget of inflated bytes.
//!
//! Records are copied from the client into a buffer for each partition while the budget has room and `flow.rs` wants more, and the
//! client fetches nothing until it has given out all that it has. So a reader holds its budget, and one response from each
//! broker. A client's settings are fixed, so it is replaced when `tuning.rs` wants others.
//!
//! A reader whose logs are silent has no client: the one in `standby.rs` waits for their next records.

mod buffer;
mod flow;
mod oversize;
mod prefetch;
mod silence;
mod standby;
mod tuning;
mod turns;

use std::{sync::Arc, time::Instant};

pub use buffer::Buffer;
use parking_lot::Mutex;
use prefetch::Prefetch;
pub use standby::Standby;
use tokio::sync::Notify;
pub use tuning::Expected;
use weir_core::{Offset, Room};

use super::{Kafka, fault::Fault, native::Partition};
use crate::{BrokerError, Oversize};

#[derive(Clone)]
pub struct Reader(Arc<Mutex<Prefetch>>);

/// The records of one partition. A reader may have one feed of a partition at a time.
pub struct Feed {
    reader: Reader,
    partition: Partition,
}

impl Reader {
    /// `wake` is notified when a feed that was empty has more.
    pub fn new(
        kafka: &Kafka,
        budget: Room,
        expected: Expected,
        wake: Arc<Notify>,
    ) -> Result<Self, BrokerError> {
        Ok(Self(Arc::new(Mutex::new(Prefetch::new(kafka, budget, expected, wake)?))))
    }

    pub fn feed(&self, partition: &Partition, from: Offset) -> Feed {
        self.0.lock().open(partition, from, Instant::now());
        Feed { reader: self.clone(), partition: partition.clone() }
    }

    /// To be called after each wake, and a few times a second.
    pub fn advance(&self) {
        self.0.lock().advance(Instant::now());
    }

    /// Where the broker says that a log ends. A record that the standby has missed is fetched now.
    pub fn note_end(&self, partition: &Partition, end: Offset) {
        self.0.lock().note_end(partition, end, Instant::now());
    }

    /// The latest batch that was past the limit, for a while.
    pub fn oversize(&self) -> Option<Oversize> {
        self.0.lock().oversize(Instant::now())
    }

    pub fn explain(&self, action: &str, fault: &Fault) -> BrokerError {
        self.0.lock().explain(action, fault)
    }
}

impl Feed {
    /// Lets `take` pop what it has room for.
    pub fn read<T>(&mut self, take: impl FnOnce(&mut Buffer) -> T) -> Option<T> {
        self.reader.0.lock().read(&self.partition, take, Instant::now())
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.reader.0.lock().close(&self.partition);
    }
}

//! Words for a batch that is past the limit. The broker is not at fault, so they do not name it.

use crate::{
    Oversize,
    kafka::{clients::BATCH_LIMIT, fault::Fault, native::Partition},
};

impl Oversize {
    /// The client inflates all codecs but Zstandard without a limit.
    pub(super) fn inflated(partition: &Partition, bytes: usize, limit: usize) -> Self {
        let problem = format!(
            "one fetch from {partition} inflated to {bytes} bytes, past `{BATCH_LIMIT}` ({limit}); its records \
             run, but it takes that much memory on top of `window`; have the producer send smaller batches, or \
             raise that property"
        );
        Self { problem, is_stuck: false }
    }

    pub(super) fn response(limit: usize) -> Self {
        let problem = format!(
            "a batch is larger than `{BATCH_LIMIT}` ({limit}), so its partition waits; raise that in \
             `broker.properties`"
        );
        Self { problem, is_stuck: true }
    }

    /// If this is the fault with which the client refuses to inflate a batch.
    pub(crate) fn of(fault: &Fault, partition: &Partition, limit: usize) -> Option<Self> {
        let problem = || {
            format!(
                "the next batch of {partition} inflates past `{BATCH_LIMIT}` ({limit}), or is damaged, so the \
                 partition waits; raise that in `broker.properties`"
            )
        };
        fault.is_oversize_batch().then(|| Self { problem: problem(), is_stuck: true })
    }
}

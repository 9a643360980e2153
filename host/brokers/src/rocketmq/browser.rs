//! Reads stretches of a topic outside any group, one queue after another.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use weir_core::{Offset, Record};

use super::{
    cluster::Cluster,
    frame::Fault,
    message::Stored,
    queue::{Pulled, TOOLS_GROUP},
    route::Queue,
};
use crate::{BrokerError, Browser, Stretch};

pub struct QueueBrowser {
    cluster: Arc<Cluster>,
    /// What has yet to be pulled.
    left: VecDeque<(Queue, Range<Offset>)>,
    /// Of the first queue.
    stored: VecDeque<Stored>,
    offsets: u64,
}

impl QueueBrowser {
    pub fn new(cluster: Arc<Cluster>, queues: &[Queue], stretches: Vec<Stretch>) -> Self {
        let offsets = stretches.iter().map(Stretch::length).sum();
        let place = |Stretch { partition, offsets }| {
            Some((queues.iter().find(|queue| queue.partition == partition)?.clone(), offsets))
        };
        Self {
            cluster,
            left: stretches.into_iter().filter_map(place).collect(),
            stored: VecDeque::new(),
            offsets,
        }
    }

    async fn advance(&mut self) -> Result<Option<(i32, Record)>, Fault> {
        while let Some((queue, offsets)) = self.left.front_mut() {
            if let Some(stored) = self.stored.pop_front() {
                if stored.offset < offsets.end {
                    return Ok(Some((queue.partition, stored.record(None))));
                }
                self.stored.clear();
            } else if offsets.is_empty() {
                self.left.pop_front();
            } else {
                (self.stored, offsets.start) =
                    match queue.pull(&self.cluster, TOOLS_GROUP, &[], offsets.start, Duration::ZERO).await? {
                        Pulled::Messages(stored, next, _) if next > offsets.start => {
                            (Stored::all_in(stored)?.into(), next)
                        }
                        Pulled::Expired(next) if next > offsets.start => (VecDeque::new(), next),
                        _ => return Err(Fault::new(format!("{queue} ends before offset {}", offsets.start))),
                    };
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Browser for QueueBrowser {
    async fn next(&mut self) -> Result<Option<(i32, Record)>, BrokerError> {
        self.advance().await.map_err(|fault| fault.explain("read the topic"))
    }

    fn offsets(&self) -> u64 {
        self.offsets
    }

    fn leave(&mut self, partition: i32) {
        if self.left.front().is_some_and(|(queue, _)| queue.partition == partition) {
            self.stored.clear();
        }
        self.left.retain(|(queue, _)| queue.partition != partition);
    }
}

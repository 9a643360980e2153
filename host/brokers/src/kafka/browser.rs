//! Reads a topic outside any group, a few partitions at a time.

use std::{ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::Notify, time::timeout};
use weir_engine::{Offset, Record, Room};

use super::{
    Kafka,
    fault::{Code, Fault},
    logs,
    native::{Client, Feed, Item, Partition},
};
use crate::{BrokerError, Browser, Stretch};

const PARTITIONS_AT_ONCE: usize = 8;
const PREFETCH: Room = Room { messages: 1 << 15, bytes: 32 << 20 };
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub struct KafkaBrowser {
    kafka: Kafka,
    reader: Arc<Client>,
    wake: Arc<Notify>,
    action: String,
    offsets: u64,
    /// The next to be opened is last.
    waiting: Vec<(Partition, Range<Offset>)>,
    open: Vec<Cursor>,
}

struct Cursor {
    partition: Partition,
    unread: Range<Offset>,
    feed: Feed,
}

impl KafkaBrowser {
    pub fn open(kafka: Kafka, topic: &str, stretches: Vec<Stretch>) -> Result<Self, BrokerError> {
        let (action, topic) = (format!("read topic `{topic}`"), Arc::<str>::from(topic));
        let waiting: Vec<_> = stretches
            .into_iter()
            .filter(|stretch| !stretch.offsets.is_empty())
            .map(|stretch| (Partition { topic: topic.clone(), index: stretch.partition }, stretch.offsets))
            .rev()
            .collect();
        let reader = kafka.clients.reader(PREFETCH, PARTITIONS_AT_ONCE, Duration::from_millis(10))?;
        let offsets = waiting.iter().map(|(_, span)| span.start.until(span.end)).sum();
        Ok(Self { kafka, reader, wake: Arc::default(), action, offsets, waiting, open: Vec::new() })
    }

    fn failed(&self, fault: &Fault) -> BrokerError {
        self.reader.observer.explain(&self.action, fault)
    }

    /// Goes on behind the records that retention deleted meanwhile. Any other fault is the end.
    async fn recover(&mut self, index: usize, fault: Fault) -> Result<(), BrokerError> {
        let Cursor { partition, unread, .. } = self.open.remove(index);
        if fault.code == Code::AutoOffsetReset {
            let asked = [partition.clone()];
            let spans = self.kafka.ask(&self.action, move |admin| logs::spans(admin, &asked)).await?;
            if let Some(span) = spans.first().filter(|span| span.start > unread.start) {
                self.waiting.push((partition, span.start..unread.end));
                return Ok(());
            }
        }
        Err(self.failed(&fault))
    }
}

#[async_trait]
impl Browser for KafkaBrowser {
    async fn next(&mut self) -> Result<Option<(i32, Record)>, BrokerError> {
        loop {
            self.open.retain(|cursor| !cursor.unread.is_empty());
            while self.open.len() < PARTITIONS_AT_ONCE
                && let Some((partition, unread)) = self.waiting.pop()
            {
                if !unread.is_empty() {
                    let feed = Feed::start(&self.reader, &partition, unread.start, self.wake.clone());
                    self.open.push(Cursor {
                        partition,
                        unread,
                        feed: feed.map_err(|fault| self.failed(&fault))?,
                    });
                }
            }
            if self.open.is_empty() {
                return Ok(None);
            }
            let mut cursors = self.open.iter_mut().enumerate();
            match cursors.find_map(|(index, cursor)| Some((index, cursor.feed.pull()?, cursor))) {
                Some((_, Item::Record(record), cursor)) => {
                    cursor.unread.start = record.offset.next();
                    if record.offset < cursor.unread.end {
                        return Ok(Some((cursor.partition.index, record)));
                    }
                }
                Some((_, Item::End(end), cursor)) => cursor.unread.start = end,
                Some((index, Item::Fault(fault), _)) => self.recover(index, fault).await?,
                None => {
                    let woken = timeout(SILENCE_LIMIT, self.wake.notified()).await;
                    woken.map_err(|_| self.failed(&Fault::timed_out()))?;
                }
            }
        }
    }

    fn offsets(&self) -> u64 {
        self.offsets
    }

    fn leave(&mut self, partition: i32) {
        self.waiting.retain(|(waiting, _)| waiting.index != partition);
        self.open.retain(|cursor| cursor.partition.index != partition);
    }
}

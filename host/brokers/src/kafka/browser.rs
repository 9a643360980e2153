//! Reads a topic outside any group, a few partitions at a time.

use std::{ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use weir_core::{Offset, Record, Room};

use super::{
    Kafka,
    fault::Fault,
    logs,
    native::{Item, Partition},
    reader::{Buffer, Expected, Feed, Reader},
};
use crate::{BrokerError, Browser, Oversize, Stretch};

const PARTITIONS_AT_ONCE: usize = 8;
const PREFETCH: Room = Room { messages: 1 << 15, bytes: 32 << 20 };
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(250);

pub struct KafkaBrowser {
    kafka: Kafka,
    reader: Reader,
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
        let wake = Arc::new(Notify::new());
        let at_once = waiting.len().min(PARTITIONS_AT_ONCE);
        let expected = Expected { partitions: at_once, brokers: at_once, is_quiet: false };
        let reader = Reader::new(&kafka, PREFETCH, expected, wake.clone())?;
        let offsets = waiting.iter().map(|(_, span)| span.start.until(span.end)).sum();
        Ok(Self { kafka, reader, wake, action, offsets, waiting, open: Vec::new() })
    }

    fn failed(&self, fault: &Fault, oversize: Option<Oversize>) -> BrokerError {
        match oversize.filter(|oversize| oversize.is_stuck) {
            Some(oversize) => BrokerError::Config(format!("cannot {}: {}", self.action, oversize.problem)),
            None => self.reader.explain(&self.action, fault),
        }
    }

    /// Goes on behind the records that retention deleted meanwhile. Any other fault is the end.
    async fn recover(&mut self, index: usize, fault: Fault) -> Result<(), BrokerError> {
        let Cursor { partition, unread, .. } = self.open.remove(index);
        if fault.is_lost_position() {
            let asked = [partition.clone()];
            let spans = self.kafka.ask(&self.action, move |admin| logs::spans(admin, &asked)).await?;
            if let Some(span) = spans.first().filter(|span| span.start > unread.start) {
                self.waiting.push((partition, span.start..unread.end));
                return Ok(());
            }
        }
        Err(self.failed(&fault, Oversize::of(&fault, &partition, self.kafka.clients.batch_limit())))
    }
}

#[async_trait]
impl Browser for KafkaBrowser {
    async fn next(&mut self) -> Result<Option<(i32, Record)>, BrokerError> {
        let asked = Instant::now();
        loop {
            self.open.retain(|cursor| !cursor.unread.is_empty());
            while self.open.len() < PARTITIONS_AT_ONCE
                && let Some((partition, unread)) = self.waiting.pop()
            {
                if !unread.is_empty() {
                    let feed = self.reader.feed(&partition, unread.start);
                    self.open.push(Cursor { partition, unread, feed });
                }
            }
            if self.open.is_empty() {
                return Ok(None);
            }
            let mut cursors = self.open.iter_mut().enumerate();
            match cursors.find_map(|(index, cursor)| Some((index, cursor.feed.read(Buffer::pop)??, cursor))) {
                Some((_, Item::Record(record), cursor)) => {
                    cursor.unread.start = record.offset.next();
                    if record.offset < cursor.unread.end {
                        return Ok(Some((cursor.partition.index, record)));
                    }
                }
                Some((_, Item::End(end), cursor)) => cursor.unread.start = end,
                Some((index, Item::Fault(fault), _)) => self.recover(index, fault).await?,
                None => {
                    let oversize = self.reader.oversize().filter(|oversize| oversize.is_stuck);
                    if oversize.is_some() || asked.elapsed() > SILENCE_LIMIT {
                        return Err(self.failed(&Fault::timed_out(), oversize));
                    }
                    let _ = timeout(TICK, self.wake.notified()).await;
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

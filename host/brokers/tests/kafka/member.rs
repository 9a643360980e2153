//! The least that a driver does with a source, with a note of all that happened.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use weir_brokers::{Assignment, Broker, BrokerError, Oversize, Source, SourceEvent, Start, Subscription};
use weir_core::{Checkpoint, Epoch, Offset, Record, Room};

use crate::stage::{PATIENCE, Properties, Stage, connect, text};

pub struct Member {
    pub source: Box<dyn Source>,
    pub seen: Seen,
    /// What each partition is given at each step.
    pub room: Room,
    pub releases_at_once: bool,
}

#[derive(Debug, Default)]
pub struct Seen {
    pub owned: BTreeMap<Epoch, Assignment>,
    pub records: Vec<Record>,
    pub read_to: Option<Offset>,
    pub ends: Vec<(Epoch, Offset)>,
    pub revoked: Vec<Epoch>,
    pub lost: Vec<Epoch>,
    pub expired: Vec<(i64, i64)>,
    pub committed: Option<Result<(), BrokerError>>,
    pub problem: Option<String>,
    pub oversize: Option<Oversize>,
    pub failure: Option<BrokerError>,
}

impl Member {
    pub fn join(stage: &Stage, properties: Properties) -> Self {
        Self::subscribe(&*connect(&stage.servers, properties), stage.subscription(Start::Earliest))
    }

    pub fn subscribe(broker: &dyn Broker, subscription: Subscription) -> Self {
        Self::driving(broker.subscribe(subscription, Arc::default()).unwrap())
    }

    pub async fn begin(stage: &Stage, start: Start) -> Result<Self, BrokerError> {
        let it = stage.subscription(start);
        stage.broker.begin(&it.group, &it.topics, start, &it.bookmarks).await?;
        Ok(Self::subscribe(&*stage.broker, it))
    }

    pub fn driving(source: Box<dyn Source>) -> Self {
        let room = Room { messages: 10_000, bytes: 8 << 20 };
        Self { source, seen: Seen::default(), room, releases_at_once: true }
    }

    pub fn step(&mut self) {
        while let Some(event) = self.source.poll_event() {
            let seen = &mut self.seen;
            match event {
                SourceEvent::Assigned(new) => seen.owned.extend(new.into_iter().map(|new| (new.epoch, new))),
                SourceEvent::Revoked(epochs) => {
                    seen.revoked.extend(&epochs);
                    if self.releases_at_once {
                        self.release(&epochs);
                    }
                }
                SourceEvent::Lost(epochs) => {
                    seen.owned.retain(|epoch, _| !epochs.contains(epoch));
                    seen.lost.extend(epochs);
                }
                SourceEvent::Committed(result) => assert!(seen.committed.replace(result).is_none()),
                SourceEvent::Ends(ends) => seen.ends = ends,
                SourceEvent::Withheld(_) => {}
                SourceEvent::Depths(depths) => panic!("a log has no depths: {depths:?}"),
                SourceEvent::Parked(..) => panic!("a log parks nothing itself"),
                SourceEvent::RetentionUsed(..) => {}
                SourceEvent::Expired { from, to, .. } => seen.expired.push((from.0, to.0)),
                SourceEvent::Problem(problem) => seen.problem = problem,
                SourceEvent::Oversize(oversize) => seen.oversize = oversize,
                SourceEvent::Failed(error) => seen.failure = Some(error),
            }
        }
        for &epoch in self.seen.owned.keys() {
            self.seen.read_to = self
                .source
                .take(epoch.into(), self.room.into(), &mut self.seen.records)
                .or(self.seen.read_to);
        }
    }

    pub fn release(&mut self, epochs: &[Epoch]) {
        self.seen.owned.retain(|epoch, _| !epochs.contains(epoch));
        self.source.release(epochs);
    }

    pub async fn until(&mut self, what: &str, is_so: impl Fn(&Seen) -> bool) {
        until([self], what, |[seen]| is_so(seen)).await;
    }

    pub async fn owns(&mut self, partitions: usize) {
        self.until("it has its partitions", |seen| seen.owned.len() == partitions).await;
    }

    pub async fn reads(&mut self, count: usize) -> Vec<String> {
        self.until("the records have come", |seen| seen.records.len() >= count).await;
        self.seen.records.drain(..).map(|record| text(&record)).collect()
    }

    pub fn only(&self) -> Assignment {
        assert_eq!(self.seen.owned.len(), 1);
        self.seen.owned.values().next().unwrap().clone()
    }

    pub async fn commit(&mut self, epoch: Epoch, checkpoint: Checkpoint) -> Result<(), BrokerError> {
        self.source.commit(vec![(epoch, checkpoint)]);
        self.until("the commit is answered", |seen| seen.committed.is_some()).await;
        self.seen.committed.take().unwrap()
    }

    pub async fn close(self) {
        self.source.close(PATIENCE).await;
    }
}

pub async fn until<const N: usize>(
    mut members: [&mut Member; N],
    what: &str,
    is_so: impl Fn([&Seen; N]) -> bool,
) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so(members.each_ref().map(|member| &member.seen)) {
        let states = members
            .each_ref()
            .map(|Member { seen, .. }| (seen.owned.len(), seen.records.len(), &seen.problem, &seen.failure));
        assert!(Instant::now() < deadline, "never so: {what}; {states:?}");
        sleep(Duration::from_millis(5)).await;
        members.iter_mut().for_each(|member| member.step());
    }
}

/// Steps on for long enough to see something that must not happen.
pub async fn linger<const N: usize>(members: [&mut Member; N], time: Duration) {
    let start = Instant::now();
    until(members, "time passes", |_| start.elapsed() > time).await;
}

pub fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

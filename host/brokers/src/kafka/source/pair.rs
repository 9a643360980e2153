//! A pipeline's two memberships as one source: its group for the source topics, and another for the side topics.
//!
//! The default assignors of both group protocols even out only the total of a group's partitions.
//! In one group, a host could be dealt nothing but side partitions, which are mostly idle.

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::Notify;
use weir_core::{Checkpoint, Epoch, Offset, Quota, Reader, Record};

use super::KafkaSource;
use crate::{BrokerError, Source, SourceEvent, Subscription, kafka::Kafka, side_group};

pub struct Pair {
    main: KafkaSource,
    /// `None` until there are side topics.
    side: Option<KafkaSource>,
    /// How many of the two have yet to answer the driver's commit, and the first failure.
    commits_awaited: usize,
    commit_failure: Option<BrokerError>,
    /// These go out with the source's ends, by whose arrival the driver times its readings.
    side_ends: Vec<(Epoch, Offset)>,
    problem: Option<String>,
}

impl Pair {
    pub fn new(kafka: Kafka, mut subscription: Subscription, wake: Arc<Notify>) -> Result<Self, BrokerError> {
        let side_topics = mem::take(&mut subscription.side_topics);
        let mut pair = Self {
            main: KafkaSource::new(kafka, subscription, wake)?,
            side: None,
            commits_awaited: 0,
            commit_failure: None,
            side_ends: Vec::new(),
            problem: None,
        };
        pair.resubscribe(side_topics)?;
        Ok(pair)
    }

    /// An epoch that has ended goes to the main one, which ignores it.
    fn holder(&mut self, epoch: Epoch) -> &mut KafkaSource {
        self.side.as_mut().filter(|side| side.partitions.contains_key(&epoch)).unwrap_or(&mut self.main)
    }

    fn next_of_either(&mut self) -> Option<SourceEvent> {
        loop {
            if let Some(mut event) = self.main.poll_event() {
                if let (SourceEvent::Ends(ends), Some(side)) = (&mut event, &self.side) {
                    ends.extend(
                        self.side_ends.drain(..).filter(|(epoch, _)| side.partitions.contains_key(epoch)),
                    );
                }
                return Some(event);
            }
            match self.side.as_mut()?.poll_event()? {
                SourceEvent::Ends(ends) if !self.main.partitions.is_empty() => self.side_ends = ends,
                event => return Some(event),
            }
        }
    }
}

#[async_trait]
impl Source for Pair {
    fn poll_event(&mut self) -> Option<SourceEvent> {
        loop {
            match self.next_of_either()? {
                SourceEvent::Committed(result) => {
                    self.commit_failure = self.commit_failure.take().or(result.err());
                    self.commits_awaited = self.commits_awaited.saturating_sub(1);
                    if self.commits_awaited == 0 {
                        return Some(SourceEvent::Committed(self.commit_failure.take().map_or(Ok(()), Err)));
                    }
                }
                SourceEvent::Problem(_) => {
                    let mut both = [&self.main].into_iter().chain(&self.side);
                    let problem = both.find_map(|source| source.problems.reported.clone());
                    if problem != self.problem {
                        self.problem.clone_from(&problem);
                        return Some(SourceEvent::Problem(problem));
                    }
                }
                SourceEvent::Oversize(_) => {
                    let both = [&self.main].into_iter().chain(&self.side);
                    let all = both.filter_map(|source| source.problems.oversize.clone());
                    return Some(SourceEvent::Oversize(all.max_by_key(|oversize| oversize.is_stuck)));
                }
                event => return Some(event),
            }
        }
    }

    fn take(&mut self, reader: Reader, quota: Quota, into: &mut Vec<Record>) -> Option<Offset> {
        self.holder(reader.epoch).take(reader, quota, into)
    }

    fn seek(&mut self, reader: Reader, from: Option<Offset>) {
        self.holder(reader.epoch).seek(reader, from);
    }

    fn commit(&mut self, mut checkpoints: Vec<(Epoch, Checkpoint)>) {
        self.commits_awaited += 1;
        if let Some(side) = &mut self.side {
            let own: Vec<_> =
                checkpoints.extract_if(.., |(epoch, _)| side.partitions.contains_key(epoch)).collect();
            if !own.is_empty() {
                self.commits_awaited += 1;
                side.commit(own);
            }
        }
        self.main.commit(checkpoints);
    }

    fn release(&mut self, epochs: &[Epoch]) {
        [&mut self.main].into_iter().chain(&mut self.side).for_each(|source| source.release(epochs));
    }

    fn resubscribe(&mut self, side_topics: Vec<String>) -> Result<(), BrokerError> {
        match &mut self.side {
            _ if side_topics.is_empty() => {}
            Some(side) => side.resubscribe(side_topics)?,
            None => {
                let KafkaSource { kafka, subscription, wake, .. } = &self.main;
                let group = side_group(&subscription.group);
                let subscription =
                    Subscription { group, topics: Vec::new(), side_topics, ..subscription.clone() };
                self.side = Some(KafkaSource::new(kafka.clone(), subscription, wake.clone())?);
            }
        }
        Ok(())
    }

    fn follow(&mut self, topics: Vec<String>) -> Result<(), BrokerError> {
        self.main.follow(topics)
    }

    fn waits_for_group(&self) -> bool {
        let mut both = [&self.main].into_iter().chain(&self.side);
        both.find(|source| source.problems.reported.is_some()).is_some_and(Source::waits_for_group)
    }

    async fn close(self: Box<Self>, deadline: Duration) {
        let Self { main, side, .. } = *self;
        let close = async |source: Option<KafkaSource>| {
            if let Some(source) = source {
                Box::new(source).close(deadline).await;
            }
        };
        tokio::join!(close(Some(main)), close(side));
    }
}

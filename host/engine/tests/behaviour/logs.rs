//! A log that the rig's engine reads as a driver would, and a downstream that takes its time.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

const CALL: Duration = Duration::from_millis(10);

pub struct Reading {
    pub rig: Rig,
    pub log: Vec<Record>,
    epoch: Epoch,
    /// Each success: when, in milliseconds, and its offset.
    pub done: Vec<(i64, i64)>,
    pub most_held: usize,
    /// How long the returning reader takes to go to another place.
    pub seek: Duration,
    /// Its next offset, and from when it can read there.
    returning: (i64, Instant),
}

pub fn of_tenant(tenant: &str, lane: impl ToString) -> Record {
    Record { headers: vec![Header::text("tenant", tenant)], ..key(lane) }
}

pub fn by_tenant() -> FairRule {
    FairRule { by: "header:tenant".parse().unwrap(), weights: [].into(), rate: None, rates: [].into() }
}

impl Reading {
    /// With a window of 1,000, and 6,400 calls a second.
    pub fn of(records: impl IntoIterator<Item = Record>) -> Self {
        Self::with_window(1000, records)
    }

    pub fn with_window(messages: usize, records: impl IntoIterator<Item = Record>) -> Self {
        let mut rig = Rig::with(Batching::Single, |settings| settings.window.messages = messages);
        rig.steer(|steering| steering.flow.adaptive = false);
        let (seek, returning) = (Duration::ZERO, (0, rig.now));
        let mut reading =
            Self { rig, log: Vec::new(), epoch: FIRST, done: Vec::new(), most_held: 0, seek, returning };
        reading.produce(records);
        reading
    }

    pub fn produce(&mut self, records: impl IntoIterator<Item = Record>) {
        let numbered = records.into_iter().zip(self.log.len() as i64..);
        self.log.extend(numbered.map(|(record, offset)| Record { offset: Offset(offset), ..record }));
    }

    /// The next owner has only the commit's metadata.
    pub fn crash(&mut self) {
        let (commit, end) = (&self.rig.commit, Offset(self.log.len() as i64));
        self.rig.commit = Checkpoint::from_commit(commit.next, commit.to_metadata(4096).as_bytes(), end);
        self.rig.engine.lose(&[self.epoch]);
        self.epoch.0 += 1;
        self.rig.assign(self.epoch, None);
    }

    pub fn run(&mut self, time: Duration, handler: impl Fn(&Record) -> Verdict) {
        let until = self.rig.now + time;
        while self.rig.now < until {
            self.read();
            let calls = self.rig.calls();
            self.most_held = self.most_held.max(self.rig.status().window.messages);
            self.rig.now += CALL;
            for call in calls {
                let record = &call.deliveries[0].message.record;
                let verdict = handler(record);
                self.done.extend((verdict == Verdict::Done).then_some((self.rig.unix_ms(), record.offset.0)));
                self.rig.settle(&call, verdict);
            }
        }
        self.rig.steer(|steering| steering.paused = true);
        self.rig.calls();
        self.rig.steer(|steering| steering.paused = false);
    }

    /// When each message of this kind was done, in milliseconds.
    pub fn times(&self, is_of_kind: impl Fn(&Record) -> bool) -> Vec<i64> {
        self.done
            .iter()
            .filter(|(_, offset)| is_of_kind(&self.log[*offset as usize]))
            .map(|(at, _)| *at)
            .collect()
    }

    #[track_caller]
    pub fn assert_all_ran_once_in_key_order(&self) {
        let mut last = HashMap::new();
        for &(_, offset) in &self.done {
            let before = last.insert(&self.log[offset as usize].key, offset);
            assert!(before < Some(offset), "{offset} ran after {before:?}");
        }
        assert_eq!(
            (self.done.len(), &self.rig.commit),
            (self.log.len(), &Checkpoint::at(Offset(self.log.len() as i64)))
        );
    }

    fn read(&mut self) {
        let (engine, now, end) = (&mut self.rig.engine, self.rig.now, self.log.len());
        engine.log_ends_at(self.epoch, Offset(end as i64));
        // A million records a second for each reader.
        for reader in ReaderKind::ALL.map(|kind| Reader { epoch: self.epoch, kind }) {
            let mut left = 10_000;
            while let Some(Offset(from)) = engine.position(reader, now) {
                let count = engine.quota(reader).room.messages.min(left).min(end - from as usize);
                if count == 0 {
                    break;
                }
                if reader.kind == ReaderKind::Returning {
                    if from != self.returning.0 {
                        self.returning = (from, now + self.seek);
                    }
                    if now < self.returning.1 {
                        break;
                    }
                    self.returning.0 += count as i64;
                }
                engine.admit(reader, self.log[from as usize..][..count].iter().cloned(), now);
                left -= count;
            }
        }
    }
}

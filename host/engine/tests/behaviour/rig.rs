//! One engine, a virtual clock, and a broker that takes every copy and commit.

use std::time::{Duration, Instant};

use weir_core::{side::SideTopic, *};
use weir_engine::*;

pub const SECOND: Duration = Duration::from_secs(1);
pub const FIRST: Epoch = Epoch(1);

pub struct Rig {
    pub engine: Engine,
    steering: Steering,
    pub policy: fn(&Pressure, &Message) -> Decision,
    pub registry: fn(&Record) -> Result<Decoded, FormatError>,
    pub drops: Vec<(DropCause, i64)>,
    began: Instant,
    pub now: Instant,
    pub commit: Checkpoint,
    pub copies: Vec<(SideTopic, i64, String)>,
    pub takes_copies: bool,
    pub notices: Vec<Notice>,
    pub shelved: Vec<ParkKey>,
    pub released: Vec<Epoch>,
    pub cancelled: Vec<CallId>,
    next_offset: i64,
}

pub fn retry() -> Verdict {
    Verdict::Retry { reason: Reason::plain("500"), after: None }
}

pub fn unavailable() -> Verdict {
    Verdict::Unavailable { reason: Reason::plain("503"), after: None }
}

pub fn not_found() -> Verdict {
    Verdict::Reject { reason: Reason::plain("404"), reached_downstream: true }
}

pub fn skip(id: MessageId, offset: Offset) -> SkipOrder {
    SkipOrder { id, topic: "orders".to_owned(), offset, to_dead_letters: false }
}

pub fn offset(delivery: &Delivery) -> i64 {
    delivery.message.record.offset.0
}

pub fn offsets(calls: &[Call]) -> Vec<i64> {
    calls.iter().flat_map(|call| &call.deliveries).map(offset).collect()
}

pub fn key(number: impl ToString) -> Record {
    Record { key: Some(number.to_string().into_bytes().into()), ..Record::default() }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Batching::Single, |_| {})
    }

    pub fn with(batching: Batching, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings {
            group: "group".to_owned(),
            ordering: Ordering::Key,
            id_source: IdSource::Position,
            decodes: false,
            filter: None,
            sla: 300 * SECOND,
            keep_latest: None,
            deferred_max_age: None,
            window: Room { messages: 10_000, bytes: 64 << 20 },
            partitions: 1,
            side_partitions: 1,
            batch_bytes: 1 << 20,
            retry: RetrySettings {
                attempts: 3,
                backoff: SECOND / 5,
                max_backoff: 30 * SECOND,
                patience: 300 * SECOND,
                exhausted: Exhausted::DeadLetter,
                topics: Vec::new(),
            },
            commit_interval: Duration::ZERO,
            handover_timeout: 5 * SECOND,
        };
        change(&mut settings);
        let now = Instant::now();
        let mut rig = Self {
            engine: Engine::new(settings, Steering::new(64), 7, now, 0),
            steering: Steering::new(64),
            policy: |_, _| Decision::Run,
            registry: |_| Ok(Decoded::default()),
            drops: Vec::new(),
            began: now,
            now,
            commit: Checkpoint::default(),
            copies: Vec::new(),
            takes_copies: true,
            notices: Vec::new(),
            shelved: Vec::new(),
            released: Vec::new(),
            cancelled: Vec::new(),
            next_offset: 0,
        };
        rig.engine.set_batching(Route::Handler, batching);
        rig.assign(FIRST, None);
        rig
    }

    pub fn steer(&mut self, change: impl FnOnce(&mut Steering)) {
        change(&mut self.steering);
        self.engine.steer(self.steering.clone(), self.now);
    }

    pub fn status(&self) -> Status {
        self.engine.status(self.now)
    }

    pub fn unix_ms(&self) -> i64 {
        (self.now - self.began).as_millis() as i64
    }

    pub fn assign(&mut self, epoch: Epoch, side: Option<SideTopic>) {
        let start = if side.is_some() { Checkpoint::default() } else { self.commit.clone() };
        self.engine.assign(NewPartition {
            epoch,
            topic: "orders".into(),
            number: Some(0),
            side,
            start,
            end: Offset(0),
        });
    }

    pub fn feed(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.engine.admit(FIRST, [Record { offset: Offset(self.next_offset), ..record }], self.now);
            self.next_offset += 1;
        }
    }

    /// Carries out everything else that the engine asks for now, and returns its calls.
    pub fn calls(&mut self) -> Vec<Call> {
        let mut calls = Vec::new();
        while let Some(action) = self.engine.poll_action(self.now) {
            match action {
                Action::Call(call) => calls.push(call),
                Action::Cancel(call) => self.cancelled.push(call),
                Action::Copy(copies) => {
                    for copy in copies {
                        self.engine.copied(copy.ticket, self.takes_copies, self.now);
                        self.copies.push((
                            copy.to,
                            copy.message.record.offset.0,
                            copy.reason.detail().to_owned(),
                        ));
                    }
                }
                Action::Commit(mut checkpoints) => {
                    self.commit = checkpoints.remove(0).1;
                    self.engine.committed(true, self.now);
                }
                Action::Decode(Decode { reader, messages, most_bytes }) => {
                    let (mut results, mut bytes) = (Vec::new(), 0);
                    for message in messages {
                        let result = (self.registry)(&message.record);
                        bytes += result.as_ref().map_or(0, Decoded::weight);
                        results.push(result.map(Box::new));
                        if bytes >= most_bytes {
                            break;
                        }
                    }
                    self.engine.decoded(reader, results, self.now);
                }
                Action::Review(review) => {
                    let decide = |delivery: &Delivery| (self.policy)(&review.pressure, &delivery.message);
                    self.engine.evaluated(Some(review.deliveries.iter().map(decide).collect()), self.now);
                }
                Action::RecordDrops(drops) => {
                    self.drops.extend(drops.iter().map(|dropped| (dropped.cause, dropped.offset.0)));
                    self.engine.drops_recorded(self.now);
                }
                Action::Park(key) => self.shelved.push(key),
                Action::Release(epochs) => self.released.extend(epochs),
                Action::Tell(notice) => self.notices.push(notice),
            }
        }
        calls
    }

    pub fn settle(&mut self, call: &Call, verdict: Verdict) {
        self.engine.settle(call.id, vec![verdict; call.deliveries.len()], self.now);
    }

    /// Answers every call at once, for this long. Returns the offsets that were tried.
    pub fn serve(&mut self, time: Duration, handler: impl Fn(&Delivery) -> Verdict) -> Vec<i64> {
        self.serve_routes(time, |_, delivery| handler(delivery))
            .into_iter()
            .map(|(_, offset)| offset)
            .collect()
    }

    pub fn serve_routes(
        &mut self,
        time: Duration,
        handler: impl Fn(Route, &Delivery) -> Verdict,
    ) -> Vec<(Route, i64)> {
        let (end, mut tried) = (self.now + time, Vec::new());
        loop {
            let calls = self.calls();
            for call in &calls {
                tried.extend(call.deliveries.iter().map(|delivery| (call.route, offset(delivery))));
                self.engine.settle(
                    call.id,
                    call.deliveries.iter().map(|delivery| handler(call.route, delivery)).collect::<Vec<_>>(),
                    self.now,
                );
            }
            if calls.is_empty() {
                if self.now == end {
                    return tried;
                }
                self.now = self.engine.next_wake(self.now).map_or(end, |at| at.min(end));
            }
        }
    }
}

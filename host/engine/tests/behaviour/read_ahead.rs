//! How much of its window a pipeline fills.

use std::time::Duration;

use weir_core::*;
use weir_engine::*;

use crate::{policies::by_header, rig::*};

const STEP: Duration = Duration::from_millis(5);
/// The rig's one partition resumes its intake below this many messages.
const LOW_WATERMARK: usize = 3200;

/// Reads an endless backlog. Each call takes one step, unless `hangs`.
struct Backlog {
    rig: Rig,
    fed: usize,
    key_of: fn(usize) -> usize,
    hangs: fn(&Delivery) -> bool,
}

impl Backlog {
    fn new(batching: Batching) -> Self {
        Self { rig: Rig::with(batching, |_| {}), fed: 0, key_of: |number| number, hangs: |_| false }
    }

    /// Returns how many messages the last step started.
    fn run(&mut self, time: Duration) -> usize {
        let (end, mut started) = (self.rig.now + time, 0);
        while self.rig.now < end {
            while let room @ 1.. = self.rig.engine.quota(FIRST).room.messages {
                self.rig.feed((self.fed..self.fed + room).map(self.key_of).map(key));
                self.fed += room;
            }
            let calls = self.rig.calls();
            started = offsets(&calls).len();
            self.rig.now += STEP;
            for call in calls.iter().filter(|call| !call.deliveries.iter().any(self.hangs)) {
                self.rig.engine.ran(call.id, call.deliveries.len(), Duration::from_micros(100));
                self.rig.settle(call, Verdict::Done);
            }
        }
        started
    }

    fn held(&self) -> usize {
        self.rig.status().window.messages
    }
}

#[test]
fn a_fast_pipeline_fills_its_calls_and_holds_little_more() {
    let bulk = Batching::Bulk { max: 10, linger: SECOND };
    for (batching, at_once) in
        [(Batching::Single, 64), (Batching::Sized { calls: 2, max: 1024 }, 2048), (bulk, 640)]
    {
        let mut backlog = Backlog::new(batching);
        assert_eq!(backlog.run(SECOND), at_once, "{batching:?}");
        assert!((1..=110).contains(&backlog.held()), "{batching:?} holds {}", backlog.held());
    }
}

#[test]
fn a_fast_pipeline_still_reads_past_a_stuck_key() {
    let mut backlog = Backlog::new(Batching::Single);
    backlog.run(SECOND);
    backlog.key_of = |number| if number % 4 == 0 { 0 } else { number };
    backlog.hangs = |delivery| delivery.message.record.key.as_deref() == Some(b"0");
    assert_eq!(backlog.run(SECOND), 63);
    assert!(backlog.held() > 4000, "{}", backlog.held());
}

#[test]
fn a_pipeline_that_slows_down_fills_its_window_again() {
    let mut backlog = Backlog::new(Batching::Single);
    backlog.run(SECOND);
    backlog.rig.steer(|steering| steering.concurrency = 1);
    backlog.run(SECOND);
    assert!(backlog.held() > LOW_WATERMARK, "{}", backlog.held());
}

#[test]
fn priority_classes_are_sought_in_the_whole_window_at_any_pace() {
    let mut backlog = Backlog::new(Batching::Single);
    backlog.rig.steer(|steering| steering.priority = by_header());
    assert_eq!(backlog.run(SECOND), 64);
    assert!(backlog.held() > LOW_WATERMARK - 64, "{}", backlog.held());
}

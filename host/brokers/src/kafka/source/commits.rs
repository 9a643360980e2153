//! Commits, one at a time and each with a deadline.
//!
//! A commit that is past its deadline may still be with librdkafka. The next one waits for its
//! answer, so that an older checkpoint never lands on a newer one.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use weir_core::{Checkpoint, Epoch};

use super::partition::OwnedPartition;
use crate::kafka::{
    fault::{Code, Fault},
    native::{Member, Position},
    stamp::METADATA_BYTES,
};

const DEADLINE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// The least and the most time between commits for a service that has throttled one, and for how long.
const THROTTLED_GAPS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(2));
const THROTTLED_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Progress,
    /// Fixes where a partition starts, before it is announced.
    Pin,
}

pub struct Request {
    pub purpose: Purpose,
    pub checkpoints: Vec<(Epoch, Checkpoint)>,
    deadline: Instant,
    not_before: Instant,
    sent: bool,
    result: Option<Result<(), Fault>>,
    last_refusal: Option<Fault>,
}

pub struct Commits {
    /// At most one from the driver, and one pin for each partition.
    requests: VecDeque<Request>,
    awaits_answer: bool,
    metadata_bytes: usize,
    answered_at: Instant,
    /// The time between commits, and until when.
    throttled: Option<(Duration, Instant)>,
}

impl Commits {
    pub fn new() -> Self {
        Self {
            requests: VecDeque::new(),
            awaits_answer: false,
            metadata_bytes: METADATA_BYTES,
            answered_at: Instant::now(),
            throttled: None,
        }
    }

    pub fn request(&mut self, purpose: Purpose, checkpoints: Vec<(Epoch, Checkpoint)>) {
        self.enqueue(purpose, checkpoints, Instant::now());
    }

    pub fn request_later(&mut self, purpose: Purpose, checkpoints: Vec<(Epoch, Checkpoint)>) {
        self.enqueue(purpose, checkpoints, Instant::now() + RETRY_DELAY);
    }

    fn enqueue(&mut self, purpose: Purpose, checkpoints: Vec<(Epoch, Checkpoint)>, not_before: Instant) {
        let deadline = not_before + DEADLINE;
        self.requests.push_back(Request {
            purpose,
            checkpoints,
            deadline,
            not_before,
            sent: false,
            result: None,
            last_refusal: None,
        });
    }

    pub fn on_answer(&mut self, answer: Result<(), Fault>) {
        (self.awaits_answer, self.answered_at) = (false, Instant::now());
        if answer.as_ref().is_err_and(Fault::may_be_throttling) {
            let (least, most) = THROTTLED_GAPS;
            self.throttled = Some(((2 * self.gap()).clamp(least, most), self.answered_at + THROTTLED_FOR));
        }
        let Some(request) = self.requests.front_mut().filter(|request| request.sent) else { return };
        request.sent = false;
        match answer {
            Err(fault) if fault.code == Code::OffsetMetadataTooLarge && self.metadata_bytes > 0 => {
                self.metadata_bytes /= 2
            }
            Err(fault) if passes(&fault) || fault.may_be_throttling() => {
                (request.not_before, request.last_refusal) = (Instant::now() + RETRY_DELAY, Some(fault));
            }
            answer => request.result = Some(answer),
        }
    }

    fn gap(&self) -> Duration {
        self.throttled.filter(|(_, until)| self.answered_at < *until).map_or(Duration::ZERO, |(gap, _)| gap)
    }

    /// The member is gone, and its answer with it.
    pub fn forget_answer(&mut self) {
        self.on_answer(Err(Fault::new(Code::UnknownMemberId, "the membership was lost")));
    }

    /// Sends what is due, and returns a request that has come to its end.
    pub fn advance(
        &mut self,
        member: &Member,
        partitions: &BTreeMap<Epoch, OwnedPartition>,
    ) -> Option<(Request, Result<(), Fault>)> {
        let due = self.answered_at + self.gap();
        let request = self.requests.front_mut()?;
        let now = Instant::now();
        request.checkpoints.retain(|(epoch, _)| partitions.contains_key(epoch));
        let result = if let Some(result) = request.result.take() {
            result
        } else if request.checkpoints.is_empty() {
            Ok(())
        } else if now >= request.deadline {
            Err(request.last_refusal.take().unwrap_or_else(Fault::timed_out))
        } else if self.awaits_answer || now < request.not_before.max(due) {
            return None;
        } else {
            let entry = |(epoch, checkpoint): &(Epoch, Checkpoint)| {
                let owned = partitions.get(epoch)?;
                Some((
                    &owned.partition,
                    Position { offset: checkpoint.next, leader_epoch: owned.lineage.leader_epoch() },
                    owned.stamp.metadata(checkpoint, self.metadata_bytes),
                ))
            };
            let sent = member.commit(&request.checkpoints.iter().filter_map(entry).collect::<Vec<_>>());
            if sent.is_ok() {
                (request.sent, self.awaits_answer) = (true, true);
                return None;
            }
            sent
        };
        Some((self.requests.pop_front()?, result))
    }
}

fn passes(fault: &Fault) -> bool {
    use Code::*;
    matches!(
        fault.code,
        RebalanceInProgress
            | IllegalGeneration
            | StaleMemberEpoch
            | NotCoordinator
            | CoordinatorNotAvailable
            | CoordinatorLoadInProgress
    )
}

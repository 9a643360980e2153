//! Poison or outage: what a failure or a reject costs its message, and what a success proves.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{BreakerState, Contacts, Epoch, Offset, Reason, Target, side::SideTopic};

use crate::{
    AllFailing, CallId, Exhausted, Notice, RetrySettings, Steering, Stuck, Ticket,
    action::Outbox,
    context::Context,
    ids::EntryIndex,
    retry::{Blame, Breaker, Cost, RejectRun, RetryState},
    route::Queue,
    window::{Entry, Partition, State, Window},
};

const HANDLER: usize = Queue::Handler.breaker();
const DEGRADED: usize = Queue::Degraded.breaker();
/// How long the handler stands in for a degraded handler that is down.
const DEGRADED_REST: Duration = Duration::from_secs(10);
const MOST_STUCK_LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct Failures {
    /// By [`Queue::breaker`].
    breakers: [Breaker; 2],
    /// Its last calls failed, and no success will ever say that this is over.
    degraded_is_unused: bool,
    successes: u64,
    failed_tries: u64,
    accepted: Option<Acceptance>,
}

/// What the messages of one call have in common when it ends.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    pub call: CallId,
    pub latest_call: CallId,
    pub batch_len: usize,
    pub queue: Queue,
    /// The other calls of its queue that still hold a permit.
    pub running: usize,
    pub contacts: Contacts,
    pub successes_before: u64,
    pub now: Instant,
}

/// How one try failed.
pub(crate) struct Failure {
    pub blame: Blame,
    pub reason: Reason,
    /// The delay that the handler asked for.
    pub after: Option<Duration>,
}

/// An operator's word that the messages are at fault. It holds for what the logs had then, until one succeeds.
struct Acceptance {
    ends: BTreeMap<Epoch, Offset>,
    doubted: Vec<Target>,
}

impl Acceptance {
    fn is_ended_by(&self, success: Contacts) -> bool {
        self.doubted.is_empty() || self.doubted.iter().any(|target| success.got_answer_from(*target))
    }
}

impl Failures {
    pub fn breaker(&self, queue: Queue) -> &Breaker {
        &self.breakers[queue.breaker()]
    }

    pub fn successes(&self) -> u64 {
        self.successes
    }

    pub fn failed_tries(&self) -> u64 {
        self.failed_tries
    }

    pub fn suspects_outage(&self) -> bool {
        self.breakers[HANDLER].suspects_outage()
            || self.breakers[DEGRADED].suspects_outage() && !self.degraded_is_unused
    }

    pub fn probed(&mut self, queue: Queue, now: Instant) {
        self.breakers[queue.breaker()].probed(now);
    }

    pub fn probe_again(&mut self, queue: Queue, now: Instant) {
        self.breakers[queue.breaker()].probe_again(now);
    }

    #[inline]
    pub fn succeeded(&mut self, ticket: Ticket, ending: Ending, window: &mut Window) {
        let retry = window.find(ticket).and_then(|entry| entry.tries.retry.as_deref());
        let (failed_at, hold) = retry.map_or((None, None), |it| (Some(it.last_failed_at()), it.hold));
        self.successes += 1;
        self.accepted.take_if(|accepted| accepted.is_ended_by(ending.contacts));
        let breaker = &mut self.breakers[ending.queue.breaker()];
        let held =
            breaker.succeeded(ending.call, ending.latest_call, ending.contacts, self.successes, failed_at);
        run_again(held, window);
        if let Some((target, hold)) = hold {
            run_again(self.breakers[HANDLER].rejects_of(target).recovered(hold), window);
        }
    }

    pub fn failed(
        &mut self,
        index: EntryIndex,
        Failure { blame, reason, after }: Failure,
        ending: Ending,
        window: &mut Window,
        outbox: &mut Outbox,
        settings: &RetrySettings,
    ) {
        let (Ending { call, now, .. }, suspect) = (ending, ending.contacts.suspect());
        let is_accepted = blame == Blame::Message && self.is_accepted(&window[index]);
        let retry_topic = next_retry_topic(index, window, settings);
        let tries = window.tries_mut(index);
        self.failed_tries += 1;

        let breaker = &mut self.breakers[ending.queue.breaker()];
        let is_excused = |retry: &RetryState| breaker.evidence(suspect).excuses(retry.last_failed_at());
        let earlier = tries.retry.take().filter(|retry| !is_excused(retry));
        if !is_accepted {
            breaker.failed(call, earlier.is_none(), suspect, ending.running, now);
        }
        let retry = tries
            .retry
            .insert(earlier.unwrap_or_else(|| Box::new(RetryState::new(call, ending.successes_before, now))));
        (retry.reason, retry.blame) = (reason.clone(), blame);

        let is_last = tries.attempts_spent >= settings.attempts.saturating_sub(1);
        let evidence = breaker.evidence(suspect);
        let cost = match breaker.state() {
            _ if is_accepted => Cost::Attempt,
            BreakerState::Open => Cost::Nothing,
            BreakerState::Closed => retry.cost(is_last, evidence, settings.patience, now),
        };
        retry.failed(self.successes, evidence.suspects_outage());
        match cost {
            Cost::Attempt | Cost::Patience => {
                tries.spend_attempt();
                if cost == Cost::Patience && retry_topic.is_none() {
                    breaker.gave_up_on_lone_message(suspect, now);
                }
                if is_last {
                    return match (retry_topic, settings.exhausted) {
                        (Some(delay), _) => window.copy(index, SideTopic::Retry(delay)),
                        (None, Exhausted::DeadLetter) => window.copy(index, SideTopic::DeadLetters),
                        (None, Exhausted::Hold) => {
                            outbox.tell(Notice::Held { message: window[index].message.clone(), reason });
                            window.stop(index);
                        }
                    };
                }
            }
            Cost::Unproven if !retry.told_unproven => {
                retry.told_unproven = true;
                outbox.tell(Notice::Unproven { message: window[index].message.clone(), reason });
            }
            Cost::Unproven | Cost::Nothing => {}
        }
        if is_accepted {
            window.wait_until(index, now + settings.backoff);
        } else {
            window.wait_for_retry(index, after, settings, now);
        }
    }

    /// Makes a dead letter of it, or holds it. A reject by the degraded handler that would be held
    /// is returned as a failure: its breaker then opens, and the handler stands in.
    pub fn rejected(
        &mut self,
        index: EntryIndex,
        reason: Reason,
        reached_downstream: bool,
        ending: Ending,
        window: &mut Window,
    ) -> Option<Failure> {
        let (Ending { latest_call, now, .. }, entry) = (ending, &window[index]);
        let suspect = ending.contacts.suspect().filter(|_| reached_downstream && !self.is_accepted(entry));
        let is_degraded = ending.queue == Queue::Degraded;
        let earlier = entry.tries.retry.as_ref().and_then(|retry| retry.hold);
        let earlier =
            earlier.filter(|(target, _)| Some(*target) == suspect && !is_degraded).map(|(_, hold)| hold);
        let hold = suspect.and_then(|target| {
            let rejects = self.breakers[ending.queue.breaker()].rejects_of(target);
            Some((target, rejects.rejected(ending.call, latest_call, earlier)?))
        });
        match hold {
            None => {
                window.tries_mut(index).spend_attempt();
                self.dead_letter(index, reason, latest_call, window, now);
            }
            Some(_) if is_degraded => return Some(Failure { blame: Blame::Downstream, reason, after: None }),
            Some((target, hold)) => {
                self.failed_tries += 1;
                let retry = self.note(index, reason, latest_call, window, now);
                (retry.hold, retry.blame) = (Some((target, hold)), Blame::Message);
                window.hold_reject(index);
                self.breakers[HANDLER].rejects_of(target).hold(window.ticket(index), hold, now);
            }
        }
        None
    }

    pub fn dead_letter(
        &self,
        index: EntryIndex,
        reason: Reason,
        latest_call: CallId,
        window: &mut Window,
        now: Instant,
    ) {
        self.note(index, reason, latest_call, window, now);
        window.copy(index, SideTopic::DeadLetters);
    }

    /// Marks it as failed, for this reason, at no cost.
    pub fn note<'a>(
        &self,
        index: EntryIndex,
        reason: Reason,
        latest_call: CallId,
        window: &'a mut Window,
        now: Instant,
    ) -> &'a mut RetryState {
        let first = || Box::new(RetryState::new(latest_call, self.successes, now));
        let retry = window.tries_mut(index).retry.get_or_insert_with(first);
        retry.reason = reason;
        retry
    }

    /// Tells of a breaker that is no longer as it `was`. `reason` is that of the latest failure.
    pub fn tell_breaker(&self, queue: Queue, was: BreakerState, reason: Option<Reason>, outbox: &mut Outbox) {
        match self.breaker(queue).state() {
            state if state == was => {}
            BreakerState::Open => outbox.tell(Notice::BreakerOpened { reason: reason.unwrap_or_default() }),
            BreakerState::Closed => outbox.tell(Notice::BreakerClosed),
        }
    }

    /// Gives the degraded handler and the held rejects their next try, when it is due.
    pub fn survey(&mut self, window: &mut Window, outbox: &mut Outbox, now: Instant) {
        let degraded = &mut self.breakers[DEGRADED];
        degraded.retry_after(DEGRADED_REST, now);
        self.degraded_is_unused = degraded.suspects_outage()
            && degraded.state() == BreakerState::Closed
            && window.entries().all(|entry| entry.queue != Queue::Degraded);
        let was = self.breakers[HANDLER].state();
        let state_of = |ticket: Ticket| window.find(ticket).map(|entry| entry.state);
        let mut due = Vec::new();
        for rejects in self.breakers[HANDLER].reject_runs() {
            if !matches!(rejects.probe.and_then(state_of), Some(State::Ready | State::Running)) {
                rejects.retain(|ticket| state_of(ticket) == Some(State::HeldReject));
                due.append(&mut rejects.due(now));
            }
        }
        run_again(due, window);
        self.tell_breaker(Queue::Handler, was, None, outbox);
    }

    pub fn accept_poison(&mut self, window: &mut Window, outbox: &mut Outbox, cx: &Context, now: Instant) {
        if self.all_failing(window, cx, now).is_none() {
            return;
        }
        let end_of = |partition: &Partition| {
            let end =
                partition.end.max(partition.position(true).or(partition.position(false)).unwrap_or_default());
            // What a queue has parked comes back under new numbers.
            Offset(end.0.saturating_add_unsigned(partition.shelved_count()))
        };
        let ends = window.partitions().iter().map(|(epoch, it)| (epoch, end_of(it))).collect();
        self.accepted =
            Some(Acceptance { ends, doubted: self.breakers.iter().flat_map(Breaker::doubted).collect() });
        let was = self.breakers[HANDLER].state();
        self.breakers.iter_mut().for_each(|breaker| breaker.forget_failures());
        run_again(self.breakers[HANDLER].reject_runs().flat_map(RejectRun::release_all).collect(), window);
        for index in window.indices() {
            let Entry { state, tries, .. } = &window[index];
            if matches!(state, State::Waiting(_))
                && tries.retry.as_ref().is_some_and(|it| it.blame == Blame::Message)
            {
                window.make_ready(index);
            }
        }
        self.tell_breaker(Queue::Handler, was, None, outbox);
    }

    /// The messages that would be dead letters, if anything showed that the downstream works.
    pub fn all_failing(&self, window: &Window, cx: &Context, now: Instant) -> Option<AllFailing> {
        if !self.suspects_outage() && self.breakers.iter().flat_map(Breaker::doubted).next().is_none() {
            return None;
        }
        let is_untried = |entry: &Entry| !entry.has_failed() && entry.state.is_active();
        let all_are_tried =
            self.breakers[HANDLER].state() == BreakerState::Open && !window.entries().any(is_untried);
        let is_rejecting = self.breakers[HANDLER].meets_only_rejects();
        let blamed =
            window.entries().filter(|entry| entry.state.is_waiting() || entry.state == State::Running);
        let mut blamed = blamed.filter_map(|entry| entry.tries.retry.as_deref()).filter(|retry| {
            retry.blame == Blame::Message
                && match retry.hold {
                    Some(_) if is_rejecting => true,
                    _ => all_are_tried || retry.is_doubted_for(cx.settings.retry.patience, now),
                }
        });
        let reason = blamed.next()?.reason.clone();
        Some(AllFailing { messages: 1 + blamed.count(), reason })
    }

    /// What an outage held up is not failing once the outage is over, and it only waits its turn.
    pub fn is_failing(&self, entry: &Entry, steering: &Steering) -> bool {
        let waits_its_turn = entry.state == State::Ready && !steering.paused;
        let evidence = self.breaker(entry.queue).evidence(None);
        entry
            .tries
            .retry
            .as_ref()
            .is_some_and(|retry| !(waits_its_turn && retry.outlived_its_cause(evidence)))
    }

    /// The oldest messages that fail.
    pub fn stuck(&self, window: &Window, steering: &Steering) -> Vec<Stuck> {
        let is_leaving = |entry: &Entry| {
            entry.tries.delays == 0 && matches!(entry.state, State::Copying(_) | State::Dropping)
        };
        let mut failed: Vec<_> =
            window.entries().filter(|entry| self.is_failing(entry, steering) && !is_leaving(entry)).collect();
        failed.sort_unstable_by_key(|entry| entry.serial);
        let describe = |entry: &Entry| {
            let partition = window.partitions().get(entry.epoch)?;
            Some(Stuck {
                message: Arc::clone(&entry.message),
                topic: partition.topic.clone(),
                partition: partition.number,
                attempts: entry.tries.attempts_spent,
                reason: entry.tries.retry.as_ref()?.reason.clone(),
                parked: window.parked_behind(entry),
            })
        };
        failed.into_iter().take(MOST_STUCK_LISTED).filter_map(describe).collect()
    }

    fn is_accepted(&self, entry: &Entry) -> bool {
        let end = self.accepted.as_ref().and_then(|accepted| accepted.ends.get(&entry.epoch));
        end.is_some_and(|end| entry.message.record.offset < *end)
    }
}

/// The delay of the retry topic that it goes to when its attempts are spent.
fn next_retry_topic(index: EntryIndex, window: &Window, settings: &RetrySettings) -> Option<Duration> {
    let entry = &window[index];
    let waited = match window.partitions().side_of(entry.epoch) {
        Some(SideTopic::Retry(delay)) => Some(delay),
        _ => None,
    };
    let longer = settings.topics.iter().copied().filter(|delay| Some(*delay) > waited);
    longer.min().filter(|_| !entry.stays)
}

fn run_again(held: Vec<Ticket>, window: &mut Window) {
    for ticket in held {
        if window.find(ticket).is_some_and(|entry| entry.state == State::HeldReject) {
            window.make_ready(ticket.index);
        }
    }
}

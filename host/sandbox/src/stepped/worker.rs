//! The task that steps one instance, from its lease until it holds no call.
//!
//! When the guest traps, spins or runs out of memory, any of its calls may be at fault. So a call gets the fault
//! only if it is alone there. Otherwise each is [interrupted](Fault::Interrupted) once its requests have ended.

use std::{
    future::poll_fn,
    mem::take,
    pin::pin,
    sync::Arc,
    task::{Poll, Waker},
    time::{Duration, Instant},
    vec,
};

use weir_core::Reason;
use weir_sql::SqlError;

use super::{
    Stepper,
    capacity::Capacity,
    input::StepInput,
    line::{Answer, Line, Room, Seat, Status, Taken},
    operation,
    output::{self, misuse},
    requests::{IdInUse, Requests},
};
use crate::{
    Fault,
    bindings::{
        stepped::Output,
        weir::worker::{log::Level, types::Outcome},
    },
    calls::{Call, SteppedCall},
    capabilities::clock,
    handled::Ending,
    limits::REQUESTS_PER_MESSAGE,
    pool::{HandlerLease, Instance, Step},
    state::State,
    trap::explain,
};

/// An instance takes calls until their messages and answers come to this part of `memory`. One step gives it as
/// much in answers.
const MEMORY_DIVISOR: usize = 8;
/// A step that has computed for this long is not waited for: new calls go to another instance.
const STUCK_AFTER: Duration = Duration::from_millis(100);
/// One that has computed for this long is taken for a spin, if it holds up other calls.
const SPIN_AFTER: Duration = Duration::from_secs(1);
/// A call that runs apart for this long makes way for the next.
const APART_TURN: Duration = Duration::from_secs(1);
/// A timeout is not a call's own if others held it up for this part of it.
const HELD_UP_DIVISOR: u32 = 10;
/// How often the budget learns what a busy instance usually costs.
const SETTLE_INTERVAL: Duration = Duration::from_millis(100);
const BLOCKS: &str = "the async handler made a blocking call, so each of its calls gets an instance of its own from \
                      now on; await the async function of the SDK instead";

pub(super) struct Worker<'a> {
    stepper: &'a Arc<Stepper>,
    seat: &'a Seat,
    requests: Requests,
    lease: HandlerLease<'a>,
    step: Step<'static>,
    timeout: Duration,
    memory_bytes: usize,
    first_capacity: Capacity,
    input: StepInput,
    taken: Vec<Taken>,
    answers: Vec<(usize, Answer)>,
    wakers: Vec<Waker>,
    /// Of all calls.
    bytes: usize,
    /// No call's deadline is earlier.
    next_deadline: Option<Instant>,
    /// When a call that runs apart has had its turn.
    turn_ends: Option<Instant>,
    /// Some call has ended with open requests.
    has_orphans: bool,
    /// One of its calls has had another beside it.
    has_shared: bool,
    is_retiring: bool,
    /// The last step's size and busy time, until the line hears of them.
    last_step: Option<(usize, Duration)>,
    /// Time in steps that computed long or blocked, with several calls in the instance.
    stalled: Duration,
    settled_at: Instant,
}

impl<'a> Worker<'a> {
    pub fn new(
        stepper: &'a Arc<Stepper>,
        seat: &'a Seat,
        mut lease: HandlerLease<'a>,
        step: Step<'static>,
    ) -> Self {
        let now = Instant::now();
        // Code that belongs to no call may make no request.
        lease.instance.store.data_mut().call = Call::new(0, None, now);
        Self {
            stepper,
            seat,
            requests: Requests::new(lease.instance.gauge.hold(0)),
            lease,
            step,
            timeout: stepper.pool.options.timeout,
            memory_bytes: stepper.pool.options.memory_bytes,
            first_capacity: stepper.line.lock().capacity,
            input: StepInput::new(),
            taken: Vec::new(),
            answers: Vec::new(),
            wakers: Vec::new(),
            bytes: 0,
            next_deadline: None,
            turn_ends: None,
            has_orphans: false,
            has_shared: false,
            is_retiring: false,
            last_step: None,
            stalled: Duration::ZERO,
            settled_at: now,
        }
    }

    fn state(&mut self) -> &mut State {
        self.lease.instance.store.data_mut()
    }

    fn calls(&self) -> usize {
        self.lease.instance.store.data().stepped.len()
    }

    pub async fn run(mut self) {
        match self.serve().await {
            Ok(()) if self.is_retiring => {}
            Ok(()) => {
                let Self { requests, lease, .. } = self;
                drop(requests);
                lease.give_back();
            }
            Err(fault) => self.fail(fault).await,
        }
    }

    async fn serve(&mut self) -> Result<(), Fault> {
        loop {
            let now = Instant::now();
            self.gather(now);
            if !self.input.is_empty() {
                let (output, busy) = self.step(now).await?;
                self.take_output(output, busy)?;
                self.review(now);
            }
            let has_more = self.report();
            if self.calls() == 0 && !has_more {
                return Ok(());
            }
            self.wait(has_more, now).await?;
        }
    }

    fn room(&self, line: &Line) -> Room {
        let calls = self.calls();
        // Records that wait for the broker shrink without this instance, but its lease must end to wait for that.
        let is_closed = self.is_retiring || self.stepper.pool.budget().is_backed_up();
        Room {
            calls: if is_closed { 0 } else { line.calls_per_instance(self.seat).saturating_sub(calls) },
            bytes: (self.memory_bytes / MEMORY_DIVISOR).saturating_sub(self.bytes.max(self.requests.bytes())),
            is_empty: calls == 0,
        }
    }

    /// Fills the next step's input.
    fn gather(&mut self, now: Instant) {
        let stepper = self.stepper;
        let size = stepper.line.lock().capacity.step_size();
        self.cancel_unwanted();
        self.time_out(now);
        self.abandon_orphans();

        let mut bytes = 0;
        while self.input.moved().len() < size
            && bytes < self.memory_bytes / MEMORY_DIVISOR
            && let Some((open, completion, answer_bytes)) = self.requests.next_completion(now)
            && let Some(call) = self.state().stepped.get(open.call)
        {
            call.open_requests -= 1;
            call.unanswered_statements -= usize::from(open.is_statement);
            call.bytes += answer_bytes;
            bytes += answer_bytes;
            self.input.complete(open.call, completion);
        }
        self.bytes += bytes;

        let (mut taken, most) = (take(&mut self.taken), (size - self.input.moved().len()).max(1));
        let is_overdue = self.turn_ends.take_if(|end| *end <= now).is_some();
        stepper.change(|line| {
            if is_overdue {
                line.set(self.seat, Status::Stuck);
            }
            let mut room = self.room(line);
            // Only a call that has had the instance to itself is blamed, so none joins another's cancellation.
            if !self.input.cancelled().is_empty() && line.calls_per_instance(self.seat) == 1 {
                room.calls = 0;
            }
            line.take(self.seat, room, most, now, &mut taken);
        });
        taken.drain(..).for_each(|call| self.begin(call, now));
        self.taken = taken;
    }

    fn begin(&mut self, Taken { slot, mut submission, since }: Taken, now: Instant) {
        let (messages, deadline) = (submission.batch().len(), now + self.timeout);
        let call = SteppedCall {
            call: Call::new(messages, submission.transaction.take(), deadline).on(submission.tape.take()),
            scope: take(&mut submission.scope),
            slot,
            queued: now.saturating_duration_since(since),
            busy: Duration::ZERO,
            stalled_before: self.stalled,
            bytes: submission.bytes,
            open_requests: 0,
            unanswered_statements: 0,
        };
        self.bytes += call.bytes;
        self.has_shared = self.calls() + self.input.cancelled().len() > 0;
        let id = self.state().stepped.insert(call);
        self.input.begin(id, submission.batch());
        self.next_deadline.get_or_insert(deadline);
        self.turn_ends = self.seat.is_apart.then(|| now + APART_TURN);
    }

    fn time_out(&mut self, now: Instant) {
        if self.next_deadline.is_none_or(|deadline| now < deadline) {
            return;
        }
        for id in self.state().stepped.ids_where(|call| call.call.deadline <= now) {
            // It waited for something inside the guest, such as a lock, and so might every later call.
            let is_stuck = self.state().stepped.get(id).is_some_and(|call| call.open_requests == 0);
            self.is_retiring |= is_stuck;
            // Another call may hold that lock.
            let fault =
                if is_stuck && self.has_shared { Fault::Interrupted } else { Fault::Timeout(self.timeout) };
            self.cancel(id, fault);
        }
        self.next_deadline = self.state().stepped.iter().map(|(_, call)| call.call.deadline).min();
    }

    /// Those whose callers have gone. Their messages may belong to another host by now.
    fn cancel_unwanted(&mut self) {
        let line = self.stepper.line.lock();
        if line.cancelled_calls(self.seat) > 0 {
            let unwanted = self.state().stepped.ids_where(|call| line.is_cancelled(call.slot));
            drop(line);
            unwanted.into_iter().for_each(|id| self.cancel(id, Fault::Interrupted));
        }
    }

    /// Ends a call that the guest has not, and tells the guest in the next step.
    fn cancel(&mut self, id: u32, fault: Fault) {
        if let Some(messages) = self.end(id, Err(fault)) {
            self.input.cancel(id, messages);
        }
    }

    /// Says how many messages the call had, if it is known.
    fn end(&mut self, id: u32, outcomes: Result<&mut vec::IntoIter<Outcome>, Fault>) -> Option<usize> {
        let state = self.lease.instance.store.data_mut();
        state.enter(Some(id));
        let SteppedCall {
            mut call,
            slot,
            queued,
            busy,
            bytes,
            open_requests,
            unanswered_statements,
            stalled_before,
            ..
        } = state.stepped.remove(id)?;
        if let Some(transaction) = call.transaction.as_ref().filter(|_| unanswered_statements > 0) {
            // One that still waits for a connection has a reason that spares the message.
            let unanswered =
                || SqlError::Other(Reason::plain("the plugin did not wait for a statement's answer"));
            transaction.abort(&transaction.broken().unwrap_or_else(unanswered));
        }
        self.bytes -= bytes;
        self.has_orphans |= open_requests > 0;
        self.turn_ends = None;
        let (messages, mut effects) = (call.messages, call.end());
        let (contacts, overspent) = (effects.record.contacts, effects.overspent.take());
        let ending = Ending { state, budget: self.stepper.pool.budget(), messages, effects, queued };
        let result = match (outcomes, overspent) {
            (Ok(outcomes), None) => Ok(ending.answered(outcomes, busy)),
            (Ok(outcomes), Some(fault)) => {
                outcomes.take(messages).for_each(drop);
                ending.faulted(fault)
            }
            (Err(Fault::Timeout(timeout)), _)
                if self.stalled - stalled_before > timeout / HELD_UP_DIVISOR =>
            {
                ending.faulted(Fault::Interrupted)
            }
            (Err(fault), _) => ending.faulted(fault),
        };
        self.answers.push((slot, (result, contacts)));
        Some(messages)
    }

    /// Comes before the requests are next polled.
    fn abandon_orphans(&mut self) {
        if take(&mut self.has_orphans) {
            let calls = &mut self.lease.instance.store.data_mut().stepped;
            self.requests.abandon_where(|open| calls.get(open.call).is_none());
        }
    }

    /// Runs the guest once. Meanwhile its requests go on.
    async fn step(&mut self, began: Instant) -> Result<(Output, Duration), Fault> {
        // A cancelled call's answer does not wait for what the guest makes of that.
        self.deliver();
        let Self { stepper, seat, requests, input, timeout, memory_bytes, .. } = self;
        let Instance { store, meter, gauge, last_used, .. } = &mut self.lease.instance;
        *last_used = began;
        let state = store.data_mut();
        let (calls, log) = (state.stepped.len(), state.instance_log.clone());
        let lone =
            (calls == 1 && input.cancelled().is_empty()).then(|| state.stepped.iter().next()).flatten();
        let patience = SPIN_AFTER.min(*timeout);
        let cut = match lone {
            Some((_, call)) => call.call.deadline,
            None => self.next_deadline.filter(|_| calls > 0).unwrap_or(began).max(began + patience),
        };
        let lone = lone.map(|(id, _)| id);
        state.enter(lone);
        store.set_epoch_deadline(1);

        let mut has_stalled = false;
        let stepped = {
            let step: Step<'_> = self.step;
            let mut guest = pin!(gauge.run(step.call_async(&mut *store, (input.for_guest(),))));
            let (mut cut, mut bell) = (pin!(clock::sleep_until(cut)), pin!(seat.bell.notified()));
            poll_fn(|context| {
                if let Poll::Ready(stepped) = guest.as_mut().poll(context) {
                    return Poll::Ready(stepped);
                }
                has_stalled = true;
                {
                    let line = stepper.line.lock();
                    if line.cancelled_calls(seat) > 0 {
                        requests.abandon_where(|open| line.is_cancelled(open.slot));
                    }
                }
                requests.poll(context);
                gauge.check(context.waker(), *memory_bytes)?;
                while bell.as_mut().poll(context).is_ready() {
                    bell.set(seat.bell.notified());
                }
                let (busy, blocks) = (meter.busy(), meter.has_waited());
                let (is_news, is_unwanted) = stepper.change(|line| {
                    let is_news = blocks && !line.capacity.blocks;
                    line.capacity.blocks |= blocks;
                    if busy >= STUCK_AFTER || blocks {
                        line.set(seat, Status::Stuck);
                    }
                    line.relieve();
                    (is_news, calls > 0 && line.cancelled_calls(seat) == calls)
                });
                if is_news {
                    log.warn(BLOCKS);
                }
                let is_over = is_unwanted
                    || (lone.is_none() && busy >= patience)
                    || cut.as_mut().poll(context).is_ready();
                if is_over { Poll::Ready(Err(Fault::Timeout(*timeout))) } else { Poll::Pending }
            })
            .await
        };
        if has_stalled && lone.is_none() {
            self.stalled += began.elapsed();
        }
        let (output, usage) = stepped?;
        Ok((output.map_err(|error| explain(&error, store.data()))?.0, usage.busy))
    }

    /// Nothing in it is trusted. Until all of it is known to be sound, no call ends.
    fn take_output(&mut self, output: Output, busy: Duration) -> Result<(), Fault> {
        let now = Instant::now();
        let Output { abandoned, requests, ended, outcomes } = output;
        let State { stepped: calls, grants, limiter, .. } = self.lease.instance.store.data_mut();
        self.last_step = Some((self.input.moved().len(), busy)).filter(|(size, _)| *size > 0);
        let share = busy / self.input.moved().len().max(1) as u32;
        self.input
            .moved()
            .iter()
            .for_each(|id| calls.get(*id).into_iter().for_each(|call| call.busy += share));

        let distinct = output::check_ended(&ended, outcomes.len(), calls, &self.input)?;

        for open in abandoned.into_iter().filter_map(|id| self.requests.abandon(id)) {
            calls.get(open.call).into_iter().for_each(|call| call.open_requests -= 1);
        }
        let mut flooders = Vec::new();
        for request in requests {
            let Some(call) = calls.get(request.call) else { continue };
            call.unanswered_statements += usize::from(operation::is_statement(&request.operation));
            if distinct.binary_search(&request.call).is_ok() {
                continue;
            }
            if call.open_requests >= REQUESTS_PER_MESSAGE as usize * call.call.messages {
                flooders.push(request.call);
                continue;
            }
            let slot = call.slot;
            let io = || (call.call.io(grants, limiter.gauge()), call.scope.clone());
            self.requests
                .begin(request, slot, now, io)
                .map_err(|IdInUse| misuse("it gave two requests one id"))?;
            call.open_requests += 1;
            if self.requests.request_bytes() > self.memory_bytes {
                return Err(Fault::Memory { limit_bytes: self.memory_bytes });
            }
        }

        let (has_cancelled, mut outcomes) = (!self.input.cancelled().is_empty(), outcomes.into_iter());
        for id in ended {
            if self.end(id, Ok(&mut outcomes)).is_none() {
                let messages = self.input.messages_of_cancelled(id).unwrap_or(0);
                outcomes.by_ref().take(messages).for_each(drop);
            }
        }
        self.input.clear();
        self.cancel_unwanted();
        flooders.into_iter().for_each(|id| self.cancel(id, Fault::Requests));
        self.abandon_orphans();
        // These lines may be a cancelled call's last words, and no reason is left to keep them.
        let state = self.state();
        state.enter(None);
        if has_cancelled {
            state.instance_log.forget_last_words()
        } else {
            state.instance_log.release([])
        }
        Ok(())
    }

    /// Looks at the instance's memory after a step.
    fn review(&mut self, now: Instant) {
        let pool = &self.stepper.pool;
        if now >= self.settled_at + SETTLE_INTERVAL {
            self.settled_at = now;
            self.lease.instance.gauge.settle();
            pool.account().throttle.note_answer();
            pool.end_stale_instance(now);
        }
        if !self.is_retiring && self.lease.must_retire() {
            self.is_retiring = true;
            let calls = self.calls() + self.answers.len();
            let State { limiter, stepped, .. } = self.state();
            // Later growth is garbage or a leak, which fewer calls at once would not slow.
            if calls > 1 && limiter.has_outgrown() && stepped.is_first_generation() {
                self.stepper.line.lock().capacity.shrink(calls, self.first_capacity, 2);
            }
        }
    }

    /// Hands over the answers, and says whether another step is due at once.
    fn report(&mut self) -> bool {
        let stepper = self.stepper;
        let has_more = stepper.change(|line| {
            self.deliver_to(line);
            let has_more = line.rest(self.seat, self.room(line));
            if let Some((size, busy)) = self.last_step.take() {
                line.note_step(size, busy);
            }
            has_more
        });
        self.wakers.drain(..).for_each(Waker::wake);
        has_more || !self.input.cancelled().is_empty()
    }

    fn deliver(&mut self) {
        if !self.answers.is_empty() {
            let stepper = self.stepper;
            self.deliver_to(&mut stepper.line.lock());
            self.wakers.drain(..).for_each(Waker::wake);
        }
    }

    fn deliver_to(&mut self, line: &mut Line) {
        line.capacity.note_answers(self.answers.iter().filter(|(_, (result, _))| result.is_ok()).count());
        self.wakers
            .extend(self.answers.drain(..).filter_map(|(slot, answer)| line.answer(self.seat, slot, answer)));
    }

    /// Until there is something for a step. Other tasks get to run first, however much there is.
    async fn wait(&mut self, has_more: bool, last_look: Instant) -> Result<(), Fault> {
        let alarms = [self.requests.next_timer(last_look), self.next_deadline, self.turn_ends];
        let at = alarms.into_iter().flatten().min().filter(|at| !has_more && *at > last_look);
        let (requests, gauge) = (&mut self.requests, &self.lease.instance.gauge);
        let mut bell = pin!(self.seat.bell.notified());
        let mut alarm = pin!(async {
            match at {
                Some(at) => clock::sleep_until(at).await,
                None => tokio::task::yield_now().await,
            }
        });
        let mut has_yielded = false;
        poll_fn(|context| {
            let has_answers = requests.poll(context);
            gauge.check(context.waker(), self.memory_bytes)?;
            if has_answers
                || bell.as_mut().poll(context).is_ready()
                || alarm.as_mut().poll(context).is_ready()
            {
                return Poll::Ready(Ok::<_, Fault>(()));
            }
            has_yielded = true;
            Poll::Pending
        })
        .await?;
        if !has_yielded {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// The guest will not run again. Each call ends when its requests have, so that no rerun overtakes them.
    async fn fail(mut self, fault: Fault) {
        let (stepper, calls) = (self.stepper, self.calls());
        // Time is a lone call's own, but the memory that it lacks may be what another has left.
        let is_shared = calls + self.input.cancelled().len() > 1
            || self.has_shared && !matches!(fault, Fault::Timeout(_));
        let is_unwanted = stepper.change(|line| {
            let is_unwanted = line.cancelled_calls(self.seat) >= calls;
            if calls > 1 && !is_unwanted && fault != Fault::Evicted {
                let divisor = if matches!(fault, Fault::Memory { .. }) { 4 } else { 2 };
                line.capacity.shrink(calls, self.first_capacity, divisor);
            }
            line.set(self.seat, Status::Stuck);
            is_unwanted
        });
        let fault = match fault {
            Fault::Evicted => {
                stepper.pool.account().throttle.note_eviction();
                fault
            }
            _ if !is_shared || is_unwanted => fault,
            _ => {
                let cause = match fault {
                    Fault::Timeout(_) => "the plugin kept them waiting for too long".to_owned(),
                    _ => fault.reason().class().to_owned(),
                };
                let text = format!("an instance failed, and its {calls} calls run again apart: {cause}");
                self.state().enter(None);
                self.state().instance_log.write(Level::Warn, &text);
                Fault::Interrupted
            }
        };
        let calls = &mut self.lease.instance.store.data_mut().stepped;
        calls.iter().for_each(|(_, call)| call.call.refuse_more());
        self.requests.abandon_where(|open| {
            calls.get(open.call).filter(|_| open.is_sleep()).map(|call| call.open_requests -= 1).is_some()
        });
        (self.turn_ends, self.next_deadline) = (None, None);
        let mut may_wait = fault != Fault::Evicted;
        loop {
            let now = Instant::now();
            let calls = &mut self.lease.instance.store.data_mut().stepped;
            while let Some((open, ..)) = self.requests.next_completion(now) {
                calls.get(open.call).into_iter().for_each(|call| call.open_requests -= 1);
            }
            let over = {
                let line = stepper.line.lock();
                calls.ids_where(|call| {
                    !may_wait
                        || call.open_requests == 0
                        || call.call.deadline <= now
                        || line.is_cancelled(call.slot)
                })
            };
            over.into_iter().for_each(|id| _ = self.end(id, Err(fault.clone())));
            self.abandon_orphans();
            self.deliver();
            self.next_deadline = self.state().stepped.iter().map(|(_, call)| call.call.deadline).min();
            if self.next_deadline.is_none() {
                return;
            }
            may_wait = self.wait(false, now).await.is_ok();
        }
    }
}

//! Takes the answers to calls, copies and drops, and hands each to the part that it concerns.

use std::time::Instant;

use weir_core::{Reason, warm};

use super::Engine;
use crate::{
    CallId, PerMessage, Ticket, Verdict,
    failures::{Ending, Failure},
    ids::EntryIndex,
    policy,
    retry::Blame,
    route::Queue,
};

const REFUSED_COPY: &str = "the broker refuses its copy";

impl Engine {
    /// Takes one verdict for each of the call's messages, in order.
    pub fn settle(&mut self, call: CallId, verdicts: impl Into<PerMessage<Verdict>>, now: Instant) {
        let verdicts = verdicts.into();
        let Self { cx, window, dispatcher, failures, .. } = self;
        let Some(ended) = dispatcher.end_call(call, &verdicts, window, failures, &cx.steering, now) else {
            return;
        };
        let (tickets, queue) = (ended.tickets, ended.queue);
        let ending = Ending {
            call,
            latest_call: dispatcher.calls().latest(),
            batch_len: tickets.len(),
            queue,
            running: dispatcher.calls().permits_in_use(queue),
            contacts: ended.contacts,
            successes_before: failures.successes(),
            now,
        };
        let breaker_was = failures.breaker(queue).state();
        let reason = verdicts.iter().find_map(Verdict::reason).cloned();
        // Successes go first: they speak for the downstream when their neighbours are blamed.
        // A canary's do not, since it may not have called the downstream at all.
        for (ticket, verdict) in tickets.iter().zip(&verdicts) {
            if matches!(verdict, Verdict::Done) && queue != Queue::Canary {
                failures.succeeded(*ticket, ending, window);
            }
        }
        let mut verdicts = verdicts.into_iter();
        for tickets in tickets.chunks(warm::AT_ONCE) {
            if tickets.len() > 1 {
                self.window.warm_leaving(tickets);
            }
            for ticket in tickets {
                let verdict = verdicts
                    .next()
                    .unwrap_or_else(|| Verdict::Faulted { reason: Reason::plain("no outcome") });
                if let Some(index) = self.window.redeem(*ticket) {
                    self.apply(index, verdict, ending);
                }
            }
        }
        self.failures.tell_breaker(queue, breaker_was, reason, &mut self.outbox);
        self.dispatcher.conclude_canary(&mut self.outbox, now);
        self.reroute();
    }

    /// The broker acknowledged a copy, or refused it.
    pub fn copied(&mut self, ticket: Ticket, acknowledged: bool, now: Instant) {
        let Self { cx, window, dispatcher, failures, .. } = self;
        let Some((index, to)) = window.copying(ticket) else { return };
        if acknowledged {
            window.finish_copied(index, to, cx, now);
        } else if !window.skip_if_asked(index, cx, now) {
            // A deferral has not failed before, and only what has failed is listed and can be skipped.
            if !window[index].has_failed() {
                failures.note(index, Reason::plain(REFUSED_COPY), dispatcher.calls().latest(), window, now);
            }
            window.copy_later(index, to, now);
        }
    }

    /// The broker will not take this copy as it is. Only a dead letter has nowhere else to go.
    pub fn copy_rejected(&mut self, ticket: Ticket, now: Instant) {
        match self.window.copying(ticket) {
            Some((index, to)) if to.comes_back() => self.window.keep(index),
            _ => self.copied(ticket, false, now),
        }
    }

    /// The last [`Action::RecordDrops`](crate::Action::RecordDrops) is durable.
    pub fn drops_recorded(&mut self, now: Instant) {
        self.window.finish_dropped(&self.cx, now);
    }

    fn apply(&mut self, index: EntryIndex, verdict: Verdict, ending: Ending) {
        // Only a message with its JSON may fail, since any rule may have to read it from then on.
        if self.window[index].is_left_to_call() && !verdict.finishes() {
            self.failures.probe_again(ending.queue, ending.now);
            return self.decode_first(index, ending.now);
        }
        let Self { cx, window, dispatcher, failures, monitor, .. } = self;
        let Ending { queue, batch_len, now, .. } = ending;
        let failed = match verdict {
            Verdict::Retry { .. } | Verdict::Unavailable { .. } | Verdict::Reject { .. } => true,
            Verdict::Faulted { .. } => batch_len == 1,
            _ => false,
        };
        monitor.outcomes.count(ending.call, &verdict, ending.contacts, now);
        if failed {
            monitor.count_failure(index, &verdict, window);
        }
        if verdict == Verdict::Evicted {
            monitor.count_eviction();
        }
        // Only first tries count, or one poison message would weigh as much as all its retries.
        if (failed || verdict == Verdict::Done) && !window[index].has_failed() {
            dispatcher.count_first_try(queue, failed);
        }
        if matches!(verdict, Verdict::Duplicate | Verdict::Reject { .. }) {
            failures.probe_again(queue, now);
        }
        if !verdict.finishes() {
            policy::catch_up_with_rule(index, window, &cx.steering);
            if window.skip_if_asked(index, cx, now) {
                return;
            }
        }
        match verdict {
            _ if failed && queue == Queue::Canary => window.leave_canary(index),
            Verdict::Done => window.finish_done(index, queue, cx, now),
            Verdict::Duplicate => window.finish_duplicate(index, cx, now),
            Verdict::Retry { reason, after } => {
                self.fail(index, Failure { blame: Blame::Message, reason, after }, ending)
            }
            Verdict::Unavailable { reason, after } => {
                self.fail(index, Failure { blame: Blame::Downstream, reason, after }, ending)
            }
            Verdict::Reject { reason, reached_downstream } => {
                if let Some(failure) = failures.rejected(index, reason, reached_downstream, ending, window) {
                    self.fail(index, failure, ending);
                }
            }
            Verdict::Faulted { .. } if batch_len > 1 => self.rerun(index, 1),
            Verdict::Faulted { reason } => {
                self.fail(index, Failure { blame: Blame::Message, reason, after: None }, ending)
            }
            Verdict::RolledBack | Verdict::Evicted => self.rerun(index, batch_len.div_ceil(2)),
            // For good, so that the later attempts of the one at fault stop no other call.
            Verdict::Interrupted => {
                window.tries_mut(index).runs_apart = true;
                self.rerun(index, batch_len);
            }
            // It has its JSON, and came after one that the call could not decode.
            Verdict::Undecoded => window.make_ready(index),
            Verdict::DuplicateRuns => window.wait_for_duplicate(index, now),
            Verdict::StoreDown => {
                dispatcher.rest_for_store(now);
                window.make_ready(index);
            }
        }
    }

    fn fail(&mut self, index: EntryIndex, failure: Failure, ending: Ending) {
        let Self { cx, window, failures, outbox, .. } = self;
        failures.failed(index, failure, ending, window, outbox, &cx.settings.retry);
    }

    /// Looks for the culprit of a failed batch, at no cost in attempts.
    fn rerun(&mut self, index: EntryIndex, batch_limit: usize) {
        self.window.tries_mut(index).batch_limit = batch_limit;
        self.window.make_ready(index);
        self.dispatcher.hurry(self.window[index].queue);
    }
}

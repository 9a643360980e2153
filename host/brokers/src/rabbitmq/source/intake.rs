//! Decides when each of a channel's deliveries may run: first the saved messages, then those that
//! the queue has taken back, by way of saving them, and then the others as they come.
//!
//! A consumer keeps one prefetch and is never cancelled. RabbitMQ 4.2 does not take back what a
//! cancelled consumer holds when its node crashes.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::{
    Shared,
    ghost::Ghost,
    inbox::Inbox,
    queue::{MAX_PREFETCH, Queue},
    saved::{Arrival, sort_returned},
    saver::{MAX_AT_ONCE, SILENCE, Saver},
    vacancy::{POLL, await_vacancy, true_counts},
};
use crate::rabbitmq::{
    amqp::{Channel, Counts, Deliveries, Delivery, Fault, Table},
    message::unix_us,
};

/// From this many returns on, a message is not taken while it cannot be saved.
const RISKY_RETURNS: u64 = 3;
const LONGEST_CAUTION: Duration = Duration::from_secs(30);
/// How much later than another a node may notice that a third has gone silent.
const NOTICE_SPREAD: Duration = Duration::from_secs(20);

/// Why the channel should be given up.
type Leave = &'static str;

pub struct Intake<'a> {
    shared: &'a Shared,
    inbox: &'a Inbox,
    queue: &'a Queue,
    channel: &'a Channel,
    saver: Saver<'a>,
    /// A message has come again without a count. So the queue is classic, and any count is a producer's header.
    is_classic: bool,
}

impl<'a> Intake<'a> {
    pub fn new(shared: &'a Shared, inbox: &'a Inbox, saver: Saver<'a>) -> Self {
        Self { shared, inbox, queue: &inbox.queue, channel: &inbox.channel, saver, is_classic: false }
    }

    pub async fn run(self, follows_silent_node: bool) -> Result<Leave, Fault> {
        if self.shared.subscription.ordered {
            self.in_order(follows_silent_node).await
        } else {
            self.in_any_order().await
        }
    }

    /// Of the queue itself.
    async fn arrivals(&mut self, deliveries: Vec<Delivery>) -> Result<Vec<Arrival>, Fault> {
        let mut arrivals = Arrival::all(deliveries, false).await?;
        self.is_classic |= arrivals.iter().any(|it| it.delivery.is_redelivered && !it.is_returned());
        if self.is_classic {
            arrivals.iter_mut().for_each(|arrival| arrival.history.returns = 0);
        }
        Ok(arrivals)
    }

    async fn in_any_order(mut self) -> Result<Leave, Fault> {
        while true_counts(self.channel, &self.queue.saved).await?.ready > 0 {
            if let Ok(saved) = timeout(POLL, self.saver.next()).await {
                let saved = self.saver.arrivals(saved?).await?;
                self.saver.save_returned(saved).await?;
            }
        }
        let mut source = self.consume_source(&Table::default(), true).await?;
        loop {
            let mut arrivals = tokio::select! {
                saved = self.saver.next() => self.saver.arrivals(saved?).await?,
                deliveries = source.next(MAX_AT_ONCE) => self.arrivals(deliveries?).await?,
            };
            // Those that come back together are saved together.
            while arrivals.last().is_some_and(|last| last.is_returned() && last.history.stamp.is_none())
                && arrivals.len() < self.queue.prefetch().into()
                && let Ok(more) = timeout(POLL * 2, source.next(MAX_AT_ONCE)).await
            {
                arrivals.extend(self.arrivals(more?).await?);
            }
            self.saver.has_given_up = false;
            self.saver.save_returned(arrivals).await?;
        }
    }

    async fn in_order(mut self, follows_silent_node: bool) -> Result<Leave, Fault> {
        self.saver.take_saved().await?;
        // Only now is it certain that the leader of the saved messages has noticed.
        if follows_silent_node {
            info!(
                queue = self.queue.name,
                "the last owner's node is silent; waiting {NOTICE_SPREAD:?} for its messages to come back"
            );
            sleep(NOTICE_SPREAD).await;
        }
        while self.inbox.unfinished() >= self.queue.prefetch().into() {
            sleep(POLL).await;
        }
        let before = match self.inbox.is_hidden {
            true => {
                sleep(SILENCE).await;
                Counts::default()
            }
            false => await_vacancy(self.channel, &self.queue.name).await?,
        };
        let mut arguments = Table::default();
        if before.consumers > 0 {
            warn!(
                queue = self.queue.name,
                "the queue counts another consumer, of a node that is down or of another program; \
                 with `x-single-active-consumer` on the queue, neither could disturb the order"
            );
            // Above that of any earlier owner, which then gets nothing while this one has room.
            arguments = arguments.with_integer("x-priority", unix_us() / 60_000_000);
        }
        let mut source = self.consume_source(&arguments, before.ready > 0 || self.inbox.is_hidden).await?;
        let after = self.source_counts().await?;
        if before == Counts::default() && (after.ready > 0 || after.consumers > 1) {
            return Ok("the queue had no leader, so its last owner's messages may not have been back");
        }
        let mut ready = before.ready as usize;
        if after.consumers > 1 {
            if self.outlast_ghost(&mut source, ready).await? {
                return Ok("the consumer of a node that came back has taken earlier messages");
            }
            ready = self.source_counts().await?.ready as usize;
        }
        self.take_returned(&mut source, ready).await?;
        loop {
            let arrivals = self.next_of(&mut source).await?;
            if arrivals.iter().any(Arrival::is_returned) && !self.saver.has_given_up {
                return Ok("the queue has taken some back");
            }
            self.inbox.release(arrivals);
        }
    }

    async fn consume_source(&self, arguments: &Table, may_have_returns: bool) -> Result<Deliveries, Fault> {
        let unsaved_returns = self.queue.caution.get().unsaved_returns;
        // A link that fails again at once would use up one more delivery, so it must first hold for a while.
        if unsaved_returns > 0 {
            sleep((SILENCE * (1 << unsaved_returns.min(8)) / 2).min(LONGEST_CAUTION)).await;
        }
        // This also makes the connection, so that saving can begin at once.
        while may_have_returns
            && let Err(Fault { detail, .. }) = self.shared.sink.probe().await
            && unsaved_returns >= RISKY_RETURNS
        {
            self.report(Some(format!(
                "it waits, since its messages were given back {unsaved_returns} times and cannot be saved: {detail}"
            )));
            sleep(SILENCE).await;
        }
        self.report(None);
        let source = self.channel.consume(&self.queue.name, "weir", self.queue.prefetch(), arguments).await?;
        self.inbox.begin_consuming();
        Ok(source)
    }

    fn report(&self, problem: Option<String>) {
        let problem = problem.map(|problem| format!("queue `{}`: {problem}", self.queue.name));
        self.shared.mailbox.set_problem(&self.queue.name, problem.or_else(|| self.inbox.standing_problem()));
    }

    async fn source_counts(&self) -> Result<Counts, Fault> {
        match self.inbox.is_hidden {
            true => Ok(Counts { ready: 0, consumers: 1 }),
            false => true_counts(self.channel, &self.queue.name).await,
        }
    }

    /// The queue's next deliveries. Saved ones that nobody awaits may come meanwhile.
    async fn next_of(&mut self, source: &mut Deliveries) -> Result<Vec<Arrival>, Fault> {
        loop {
            let saved = tokio::select! {
                saved = self.saver.next() => saved?,
                deliveries = source.next(MAX_AT_ONCE) => return self.arrivals(deliveries?).await,
            };
            let strays = self.saver.arrivals(saved).await?;
            self.saver.admit_strays(strays)?;
        }
    }

    /// While the queue counts a [`Ghost`], all messages go by way of saving: that keeps the queue empty if it can,
    /// and leaves nothing here for the ghost's returns to get ahead of.
    ///
    /// True if this channel holds messages that have overtaken those. Closing it puts them back behind.
    async fn outlast_ghost(&mut self, source: &mut Deliveries, ready: usize) -> Result<bool, Fault> {
        self.saver.ghost = Some(Ghost::watch(self.channel, &self.queue.name, self.queue.prefetch()).await?);
        let mut held = self.gather(source, ready, true).await?;
        sort_returned(&mut held, |it| it.history);
        while let Some(ghost) = self.saver.ghost.as_mut().filter(|it| !it.is_overtaken) {
            let counts = ghost.counts().await?;
            if counts.consumers > 1 && self.is_crowded() {
                sleep(POLL * 2).await;
                continue;
            }
            if counts.ready > 0 || counts.consumers < 2 || held.last().is_some_and(Arrival::is_returned) {
                // What a ghost has given back is counted more often than the earlier messages that are held.
                let settled = if counts.consumers < 2 { held.len() } else { 0 };
                self.fill(source, &mut held).await?;
                for run in held[settled..].chunk_by_mut(|a, b| a.is_returned() == b.is_returned()) {
                    sort_returned(run, |it| it.history);
                }
            }
            if counts.consumers < 2 || self.saver.has_given_up {
                break;
            }
            let batch = held.drain(..self.saver.batch_of(&held)).collect();
            self.saver.save(batch).await?;
            if held.is_empty() && !self.saver.ghost.as_ref().is_some_and(|it| it.is_overtaken) {
                held = self.next_of(source).await?;
            }
        }
        let is_overtaken = self.saver.ghost.take().is_some_and(|it| it.is_overtaken);
        self.saver.save(held).await?;
        if is_overtaken {
            self.save_ghosts_returns(source).await?;
        }
        Ok(is_overtaken)
    }

    /// As many as there is room for beside those that have overtaken them. The rest stay at the queue's head.
    async fn save_ghosts_returns(&mut self, source: &mut Deliveries) -> Result<(), Fault> {
        let mut held = Vec::new();
        while !self.saver.has_given_up {
            self.fill(source, &mut held).await?;
            let mut returned = Vec::from_iter(held.extract_if(.., |it| it.is_returned()));
            if returned.is_empty() {
                break;
            }
            sort_returned(&mut returned, |it| it.history);
            self.saver.save(returned).await?;
        }
        Ok(())
    }

    /// Adds to `held` all that the broker has sent so far. If messages wait in the queue, that makes a prefetch.
    async fn fill(&mut self, source: &mut Deliveries, held: &mut Vec<Arrival>) -> Result<(), Fault> {
        let (mut until, mut traffic) = (Instant::now() + SILENCE, self.channel.traffic());
        while held.len() < self.queue.prefetch().into() {
            match timeout_at(until, source.next(MAX_AT_ONCE)).await {
                Ok(deliveries) => held.extend(self.arrivals(deliveries?).await?),
                Err(_) if self.channel.traffic() > traffic && self.source_counts().await?.ready > 0 => {
                    (until, traffic) = (Instant::now() + SILENCE, self.channel.traffic());
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Returns once a message that was never given back is running.
    async fn take_returned(&mut self, source: &mut Deliveries, mut ready: usize) -> Result<(), Fault> {
        loop {
            let mut gathered = self.gather(source, ready, false).await?;
            sort_returned(&mut gathered, |it| it.history);
            ready = ready.saturating_sub(gathered.len());
            let is_past_returns = gathered.last().is_some_and(|last| !last.is_returned());
            // Each saving lets another prefetch in.
            while self.queue.caution.get().most_prefetch.is_some()
                && self.inbox.unfinished() >= self.queue.prefetch().into()
            {
                sleep(POLL).await;
            }
            self.saver.save_returned(gathered).await?;
            if is_past_returns || self.saver.has_given_up {
                return Ok(());
            }
        }
    }

    fn is_crowded(&self) -> bool {
        let most = if self.queue.spool.uses_disk() { self.queue.prefetch() } else { MAX_PREFETCH };
        self.inbox.unfinished() >= most.into()
    }

    /// All that the queue has taken back, or a prefetch of it, since their order shows only as a whole.
    async fn gather(
        &mut self,
        source: &mut Deliveries,
        ready: usize,
        is_shared: bool,
    ) -> Result<Vec<Arrival>, Fault> {
        let mut gathered = self.next_of(source).await?;
        loop {
            let returns = gathered.iter().map(|it| it.history.returns).max().unwrap_or(0);
            self.queue.caution.note_returns(returns);
            let is_past_returns =
                !gathered.iter().all(Arrival::is_returned) && (!is_shared || gathered.len() >= ready);
            if is_past_returns || gathered.len() == ready || gathered.len() >= self.queue.prefetch().into() {
                return Ok(gathered);
            }
            let traffic = self.channel.traffic();
            match timeout(SILENCE, source.next(MAX_AT_ONCE)).await {
                Ok(deliveries) => gathered.extend(self.arrivals(deliveries?).await?),
                Err(_) if self.source_counts().await?.ready == 0 && self.channel.traffic() == traffic => {
                    return Ok(gathered);
                }
                Err(_) => {}
            }
        }
    }
}

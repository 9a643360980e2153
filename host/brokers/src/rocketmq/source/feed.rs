//! Pulls one queue ahead of its reader, up to a bound.
//!
//! A message that is larger than the bound borrows its room from all feeds' reserve, and is given back if
//! its reader has no use for it. So many queues of large messages need no more memory than a few.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell, OwnedSemaphorePermit},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{Offset, Quota, Record, Room};

use super::{
    RESERVE_BYTES, Restart, Shared,
    buffer::{Buffer, Taken},
    continuity::Continuity,
    pull_ahead::PullAhead,
};
use crate::rocketmq::{
    cluster::Contact,
    frame::{Fault, status},
    message::{Renewal, Stored},
    queue::Pulled,
    route::Queue,
};

const LONG_POLL: Duration = Duration::from_secs(10);
/// A pull brings only 32 messages. In a backlog, the driver is woken once this many wait.
const WORTH_WAKING: usize = 256;
const PAUSE: Duration = Duration::from_millis(500);
/// A broker's answer is no larger by default, unless it is a single message.
const USUAL_PULL_BYTES: usize = 256 << 10;
const LONGEST_LOAN: Duration = Duration::from_secs(5);
/// A reader that is idle or full must not commit its offsets to a topic that was made again.
const BETWEEN_CHECKS: Duration = Duration::from_secs(2);

pub struct Feed {
    reading: Arc<Reading>,
    _pulls: AbortOnDropHandle<()>,
}

struct Reading {
    shared: Arc<Shared>,
    queue: Queue,
    from: Offset,
    buffer: Mutex<Buffer>,
    /// The reader has come by.
    was_read: Notify,
    continuity: OnceCell<tokio::sync::Mutex<Continuity>>,
}

struct Puller {
    reading: Arc<Reading>,
    subject: String,
    /// A larger message needs a loan.
    most_bytes: usize,
    loan: Option<OwnedSemaphorePermit>,
    contact: Option<Contact>,
    pull_ahead: PullAhead,
}

impl Feed {
    pub fn start(shared: Arc<Shared>, queue: Queue, from: Offset, bound: Room) -> Self {
        let subject = format!("{queue} from {from}");
        let (buffer, was_read, continuity) =
            (Mutex::new(Buffer::new(from, bound)), Notify::new(), OnceCell::new());
        let reading = Arc::new(Reading { shared, queue, from, buffer, was_read, continuity });
        let puller = Puller {
            reading: reading.clone(),
            subject,
            most_bytes: bound.bytes.max(USUAL_PULL_BYTES),
            loan: None,
            contact: None,
            pull_ahead: PullAhead::default(),
        };
        Self { reading, _pulls: AbortOnDropHandle::new(tokio::spawn(puller.run())) }
    }

    /// False if this feed cannot serve that position.
    pub fn skip_to(&mut self, from: Offset) -> bool {
        let serves = self.reading.buffer.lock().skip_to(from);
        self.reading.was_read.notify_one();
        serves
    }

    pub fn take(&mut self, quota: Quota, into: &mut Vec<Record>) -> Taken {
        let taken = self.reading.buffer.lock().take(quota, into);
        self.reading.was_read.notify_one();
        taken
    }
}

impl Reading {
    async fn continuity(&self) -> Result<tokio::sync::MutexGuard<'_, Continuity>, Fault> {
        let begin = || async {
            Continuity::begin(&self.shared.cluster, &self.queue, self.from).await.map(Into::into)
        };
        Ok(self.continuity.get_or_try_init(begin).await?.lock().await)
    }

    /// Returns once the log has gone back.
    async fn watch(&self) -> Taken {
        loop {
            sleep(BETWEEN_CHECKS).await;
            if let Ok(mut continuity) = self.continuity().await
                && let Ok(Some(to)) = continuity.went_back_to(&self.shared.cluster, &self.queue).await
            {
                return self.restart(Restart::WentBack(to));
            }
        }
    }

    /// The group opens the queue again.
    fn restart(&self, restart: Restart) -> Taken {
        self.shared.restarts.lock().insert(self.queue.clone(), restart);
        self.shared.lose(|_, owned| owned.queue == self.queue);
        self.shared.wake.notify_one();
        Taken::Nothing
    }

    async fn until<T>(&self, look: impl Fn(&Buffer) -> Option<T>) -> T {
        loop {
            if let Some(found) = look(&self.buffer.lock()) {
                return found;
            }
            self.shared.mailbox.wake();
            self.was_read.notified().await;
        }
    }

    async fn room(&self) -> Room {
        self.until(|buffer| Some(buffer.room()).filter(|room| !room.is_spent())).await
    }

    /// Buffers the messages that the subscription takes, as room comes free.
    async fn admit(&self, stored: &[Stored], tags: &[String]) -> Result<(), Fault> {
        let Shared { cluster, subscription, .. } = &*self.shared;
        // In another pipeline's dead letters, this group has passed each message that the broker still has.
        let has_copies =
            !subscription.is_side(&self.queue.topic) && stored.iter().any(|it| Renewal::of(it).is_some());
        let first_kept = if has_copies { Some(self.queue.kept(cluster).await?.start) } else { None };
        let is_repeat = |stored| {
            first_kept
                .is_some_and(|first| Renewal::of(stored).is_some_and(|renewal| renewal.replaces >= first))
        };
        let mut left = stored.iter().peekable();
        while let Some(first) = left.peek() {
            let (mut pulled_to, mut records) = (first.offset, Vec::new());
            let mut room = self.room().await;
            while let Some(stored) = left.next_if(|_| !room.is_spent()) {
                pulled_to = stored.offset.next();
                let mut packed = stored.packed(subscription.key_header.as_deref());
                // The broker compares only the tags' hashes.
                if crate::has_one_of(tags, &packed.record) && !is_repeat(stored) {
                    packed.unpack_within(room.bytes);
                    room.spend(packed.record.weight());
                    records.push(packed);
                }
            }
            self.buffer.lock().extend(records, pulled_to);
        }
        Ok(())
    }
}

impl Puller {
    async fn run(mut self) {
        let reading = self.reading.clone();
        let ending = tokio::select! {
            ending = self.pull_on() => ending,
            ending = reading.watch() => ending,
        };
        reading.buffer.lock().ending = Some(ending);
        reading.shared.mailbox.wake();
    }

    async fn pull_on(&mut self) -> Taken {
        loop {
            let pulled = self.pull().await;
            let Reading { shared, queue, .. } = &*self.reading;
            let problem =
                pulled.as_ref().err().map(|fault| fault.explain(&format!("read {queue}")).to_string());
            shared.mailbox.set_problem(&self.subject, problem);
            match pulled {
                Ok(None) => {}
                Ok(Some(ending)) => return ending,
                Err(Fault { status: Some(status::NO_TOPIC), .. }) => {
                    shared.cluster.forget_route(&queue.topic);
                    return self.reading.restart(Restart::WentBack(Offset(0)));
                }
                Err(_) => {
                    self.loan = None;
                    sleep(PAUSE).await;
                }
            }
        }
    }

    /// Gives the reason why there can be no more pulls, if there is one.
    async fn pull(&mut self) -> Result<Option<Taken>, Fault> {
        let reading = self.reading.clone();
        let Reading { shared, queue, buffer, .. } = &*reading;
        let tags =
            if shared.subscription.is_side(&queue.topic) { &[] } else { &shared.subscription.tags[..] };
        drop(reading.continuity().await?);
        reading.room().await;
        let from = buffer.lock().pulled_to;
        let pulled = self.pull_ahead(tags, from).await?;
        if let Pulled::Reset(to) = pulled {
            return Ok(Some(reading.restart(Restart::Reset(to))));
        }
        let mut continuity = reading.continuity().await?;
        if let Some(to) = continuity.went_back_to(&shared.cluster, queue).await? {
            return Ok(Some(reading.restart(Restart::WentBack(to))));
        }
        let (mut stored, next, left) = match pulled {
            Pulled::Messages(stored, next, left) => (Stored::all_in(stored)?, next, left),
            Pulled::Expired(to) => return Ok(Some(Taken::Expired { from, to })),
            _ => return Ok(Some(reading.restart(Restart::WentBack(Offset(0))))),
        };
        if let Some(newest) = stored.last() {
            continuity.saw(newest);
        }
        drop(continuity);

        if let Some(large) = stored.iter().position(|it| it.body.len() > self.most_bytes) {
            stored.truncate(large + 1);
            self.admit_on_loan(stored, tags).await?;
            return Ok(None);
        }
        self.loan = None;
        reading.admit(&stored, tags).await?;
        if next <= from {
            // A broker that does not hold requests answers at once.
            sleep(PAUSE / 25).await;
            return Ok(None);
        }
        let mut buffer = buffer.lock();
        buffer.pulled_to = next;
        if left == 0 || buffer.len() >= WORTH_WAKING {
            shared.mailbox.wake();
        }
        Ok(None)
    }

    /// If the reserve is spent, drops the messages and waits until they may be pulled again.
    async fn admit_on_loan(&mut self, stored: Vec<Stored>, tags: &[String]) -> Result<(), Fault> {
        let (reading, bytes) = (&*self.reading, stored.iter().map(|it| it.body.len()).sum::<usize>());
        let (reserve, bytes) = (reading.shared.reserve.clone(), bytes.min(RESERVE_BYTES) as u32);
        let loan = self.loan.take().filter(|loan| loan.num_permits() >= bytes as usize);
        let Some(loan) = loan.or_else(|| reserve.clone().try_acquire_many_owned(bytes).ok()) else {
            drop(stored);
            reading.until(|buffer| buffer.is_wanted.then_some(())).await;
            self.loan = reserve.acquire_many_owned(bytes).await.ok();
            return Ok(());
        };
        let handed_over = timeout(LONGEST_LOAN, async move {
            reading.admit(&stored, tags).await?;
            drop(stored);
            reading.until(|buffer| (buffer.len() == 0).then_some(())).await;
            Ok(())
        });
        let Ok(result) = handed_over.await else {
            reading.buffer.lock().give_back();
            drop(loan);
            reading.until(|buffer| buffer.is_wanted.then_some(())).await;
            return Ok(());
        };
        result
    }

    async fn pull_ahead(&mut self, tags: &[String], from: Offset) -> Result<Pulled, Fault> {
        let Reading { shared, queue, .. } = &*self.reading;
        let Shared { cluster, subscription, .. } = &**shared;
        let starts = self.pull_ahead.starts(from);
        let is_alone = starts.len() == 1;
        let wait = if is_alone { LONG_POLL } else { Duration::ZERO };
        // The broker tells of a reset only once, to whichever pull comes first, so that one waits for no other.
        let pull = |start| async move {
            match queue.pull(cluster, &subscription.group, tags, start, wait).await {
                Ok(reset @ Pulled::Reset(_)) => Err(reset),
                answer => Ok(answer),
            }
        };
        let answers = match try_join_all(starts.into_iter().map(pull)).await {
            Ok(answers) => answers,
            Err(reset) => return Ok(reset),
        };
        let earlier = std::mem::replace(&mut self.contact, cluster.contact_with(&queue.broker));
        Ok(match self.pull_ahead.join(from, answers)? {
            // Some may be from before a restart, and some from after it.
            Pulled::Messages(..) if !is_alone && earlier != self.contact => {
                Pulled::Messages(Bytes::new(), from, 0)
            }
            pulled => pulled,
        })
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        self.reading.shared.mailbox.set_problem(&self.subject, None);
    }
}

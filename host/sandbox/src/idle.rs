//! One plugin's idle instances, and the line of calls that wait for one while the budget is spent.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::budget::{Account, Budget, Charge, Reclaimable, Running, Waiting};

/// Instances that a burst left behind go after this long.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub(crate) struct IdleInstances<Instance> {
    pub account: Arc<Account>,
    /// With the time of their last use. The most recent is at the back.
    idle: Mutex<VecDeque<(Instance, Instant)>>,
    line: tokio::sync::Mutex<()>,
    in_line: AtomicUsize,
}

pub(crate) enum Vacancy<'a, Instance> {
    Idle(Instance),
    /// With the head of the line, which keeps the next call waiting.
    RoomForNew(Charge, tokio::sync::MutexGuard<'a, ()>),
}

impl<Instance> IdleInstances<Instance> {
    pub fn new(budget: Arc<Budget>) -> Arc<Self>
    where
        Instance: Send + 'static,
    {
        let idle = Arc::new(Self {
            account: Account::new(budget),
            idle: Mutex::default(),
            line: tokio::sync::Mutex::default(),
            in_line: AtomicUsize::new(0),
        });
        idle.account.budget.register(Arc::<Self>::downgrade(&idle));
        idle
    }

    /// An idle instance that no other call is waiting for.
    pub fn try_take(&self) -> Option<(Running<'_>, Instance)> {
        if self.is_awaited() { None } else { Some((self.account.enter()?, self.pop()?)) }
    }

    /// First come, first served. A running call always ends, so this does too.
    pub async fn vacancy(&self) -> (Running<'_>, Vacancy<'_, Instance>) {
        let budget = &self.account.budget;
        let _waiting = (Waiting::among(&self.in_line), budget.wait());
        let first = self.line.lock().await;
        let running = loop {
            let eased = budget.eased();
            match self.account.enter() {
                Some(running) => break running,
                None => eased.await,
            }
        };
        loop {
            let eased = budget.eased();
            if let Some(instance) = self.pop() {
                return (running, Vacancy::Idle(instance));
            }
            if let Some(charge) = self.account.admit() {
                return (running, Vacancy::RoomForNew(charge, first));
            }
            if !budget.reclaim() {
                eased.await;
            }
        }
    }

    pub fn put(&self, instance: Instance, last_used: Instant) {
        self.idle.lock().push_back((instance, last_used));
        self.end_stale(last_used);
        self.account.budget.ease();
    }

    pub fn end_stale(&self, now: Instant) {
        let stale = self.idle.lock().pop_front_if(|(_, oldest)| now.duration_since(*oldest) > MAX_IDLE);
        // Unmapping is slow, so it happens outside the lock.
        drop(stale);
    }

    fn is_awaited(&self) -> bool {
        self.in_line.load(Ordering::SeqCst) > 0
    }

    fn pop(&self) -> Option<Instance> {
        self.idle.lock().pop_back().map(|(instance, _)| instance)
    }
}

impl<Instance: Send> Reclaimable for IdleInstances<Instance> {
    fn give_up_one(&self) -> bool {
        let has_spares = self.account.has_several();
        let oldest = self.idle.lock().pop_front_if(|_| has_spares);
        oldest.is_some()
    }

    fn is_wanted(&self) -> bool {
        self.is_awaited()
    }
}

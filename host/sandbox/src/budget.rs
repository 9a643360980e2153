//! The memory that all instances of one pipeline's plugins may take together.
//!
//! The budget decides whether another instance may start. It never stops a running call, and never
//! denies a plugin its only instance.

use std::{
    mem::{replace, take},
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

pub struct Budget {
    limit_bytes: usize,
    used: Tally,
    /// What running calls have grown by. Much of it may never be written, so until it is measured it keeps
    /// new instances from starting, but ends none and is no part of the usual cost.
    growth_bytes: AtomicUsize,
    /// Held from the look at `used` to the charge.
    admitting: Mutex<()>,
    waiting_calls: AtomicUsize,
    /// An instance has become idle, shrunk or gone.
    eased: Notify,
    pools: Mutex<Vec<Weak<dyn Spares>>>,
}

#[derive(Default)]
struct Tally {
    instances: AtomicUsize,
    bytes: AtomicUsize,
}

/// A pool's idle instances.
pub(crate) trait Spares: Send + Sync {
    /// Ends one, unless it is its plugin's last.
    fn give_up_one(&self) -> bool;
}

/// One plugin's part of a budget.
pub(crate) struct Account {
    pub budget: Arc<Budget>,
    used: Tally,
    /// The mean, kept from when there last were instances.
    usual_bytes: AtomicUsize,
}

/// One instance's part of an account.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: usize,
    growth_bytes: usize,
}

/// Counts a call as waiting, until it is dropped.
pub(crate) struct Waiting<'a>(&'a AtomicUsize);

impl Budget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            used: Tally::default(),
            growth_bytes: AtomicUsize::new(0),
            admitting: Mutex::default(),
            waiting_calls: AtomicUsize::new(0),
            eased: Notify::new(),
            pools: Mutex::default(),
        })
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.used.bytes.load(SeqCst)
    }

    pub fn instances(&self) -> usize {
        self.used.instances.load(SeqCst)
    }

    pub(crate) fn enrol(&self, pool: Weak<dyn Spares>) {
        let mut pools = self.pools.lock();
        pools.retain(|other| other.strong_count() > 0);
        pools.push(pool);
    }

    /// Makes room by ending an idle instance, of the plugin that was loaded first.
    pub(crate) fn reclaim(&self) -> bool {
        let pools: Vec<_> = self.pools.lock().iter().filter_map(Weak::upgrade).collect();
        pools.iter().any(|pool| pool.give_up_one())
    }

    pub(crate) fn wait(&self) -> Waiting<'_> {
        Waiting::among(&self.waiting_calls)
    }

    /// Completes on any [`ease`](Self::ease) from now on, for a call that counts as [waiting](Self::wait).
    pub(crate) fn eased(&self) -> Notified<'_> {
        self.eased.notified()
    }

    pub(crate) fn ease(&self) {
        if self.waiting_calls.load(SeqCst) > 0 {
            self.eased.notify_waiters();
        }
    }
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, used: Tally::default(), usual_bytes: AtomicUsize::new(0) })
    }

    pub fn usual_bytes(&self) -> usize {
        self.usual_bytes.load(SeqCst)
    }

    /// Room for one more instance of the usual cost.
    pub fn admit(self: &Arc<Self>) -> Option<Charge> {
        let _alone = self.budget.admitting.lock();
        let taken = self.budget.used_bytes() + self.budget.growth_bytes.load(SeqCst);
        let fits = taken + self.usual_bytes() <= self.budget.limit_bytes;
        (fits || self.used.instances.load(SeqCst) == 0).then(|| self.charge())
    }

    pub fn charge(self: &Arc<Self>) -> Charge {
        self.tallies().into_iter().for_each(|tally| _ = tally.instances.fetch_add(1, SeqCst));
        let mut charge = Charge { account: self.clone(), bytes: 0, growth_bytes: 0 };
        charge.set(self.usual_bytes());
        charge
    }

    pub fn has_several(&self) -> bool {
        self.used.instances.load(SeqCst) > 1
    }

    pub fn must_shrink(&self) -> bool {
        self.budget.used_bytes() > self.budget.limit_bytes && self.has_several()
    }

    fn tallies(&self) -> [&Tally; 2] {
        [&self.used, &self.budget.used]
    }
}

impl Charge {
    /// Until it is next measured, the instance may cost this much in all.
    pub fn grow_to(&mut self, bytes: usize) {
        let more = bytes.saturating_sub(self.bytes + self.growth_bytes);
        self.account.budget.growth_bytes.fetch_add(more, SeqCst);
        self.growth_bytes += more;
    }

    /// Replaces the estimate with what was measured.
    pub fn settle(&mut self, bytes: usize) {
        self.set(bytes);
        let Account { used, usual_bytes, budget } = &*self.account;
        usual_bytes.store(used.bytes.load(SeqCst) / used.instances.load(SeqCst).max(1), SeqCst);
        budget.ease();
    }

    fn set(&mut self, bytes: usize) {
        // In one step, up or down.
        let change = bytes.wrapping_sub(replace(&mut self.bytes, bytes));
        self.account.tallies().into_iter().for_each(|tally| _ = tally.bytes.fetch_add(change, SeqCst));
        self.account.budget.growth_bytes.fetch_sub(take(&mut self.growth_bytes), SeqCst);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.tallies().into_iter().for_each(|tally| _ = tally.instances.fetch_sub(1, SeqCst));
        self.set(0);
        self.account.budget.ease();
    }
}

impl<'a> Waiting<'a> {
    pub fn among(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

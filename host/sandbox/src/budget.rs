//! The memory that all instances of one pipeline's plugins may take together.
//!
//! An instance starts only if there is room for it. When running calls outgrow the budget all the same,
//! idle instances end, and then the calls that the [tally](crate::tally) picks. Nothing waits inside a
//! call for more than a moment, since it may hold a lock or a transaction that another call needs.

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, futures::Notified};

use crate::{
    tally::{Flags, Tally},
    throttle::Throttle,
};

/// Changes below this are not worth the budget's lock.
pub(crate) const GRAIN_BYTES: usize = 16 << 10;
/// No instance starts in this last part of the budget, which is for running calls to grow into.
const HEADROOM_DIVISOR: usize = 10;

pub struct Budget {
    limit_bytes: usize,
    tally: Mutex<Tally>,
    /// The next three follow the tally, so that a call can look at them without its lock.
    is_over: AtomicBool,
    /// Over, until evicted calls have ended.
    is_clearing: AtomicBool,
    /// Over, until results have been published.
    is_backed_up: AtomicBool,
    cleared: Notify,
    /// Lets one guest at a time run without room for all that it could write.
    overdraft: Arc<Semaphore>,
    waiting_calls: AtomicUsize,
    /// A call has ended, or an instance has become idle, shrunk or gone.
    eased: Notify,
    pools: Mutex<Vec<Weak<dyn Reclaimable>>>,
}

/// A pool's idle instances.
pub(crate) trait Reclaimable: Send + Sync {
    /// Ends one, unless it is its plugin's last.
    fn give_up_one(&self) -> bool;

    /// Whether its own calls wait for one.
    fn is_wanted(&self) -> bool;
}

/// One plugin's part of a budget.
pub(crate) struct Account {
    pub budget: Arc<Budget>,
    pub throttle: Throttle,
    id: usize,
}

/// One instance's part of an account.
pub(crate) struct Charge {
    pub flags: Arc<Flags>,
    account: Arc<Account>,
    id: usize,
}

/// Counts a call as running, until it is dropped.
pub(crate) struct Running<'a>(&'a Account);

/// Counts a call as waiting, until it is dropped.
pub(crate) struct Waiting<'a>(&'a AtomicUsize);

/// Counts the records that a call publishes against the budget, until it is dropped.
pub struct HeldResults(Option<(Arc<Budget>, usize)>);

impl Budget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            tally: Mutex::default(),
            is_over: AtomicBool::new(false),
            is_clearing: AtomicBool::new(false),
            is_backed_up: AtomicBool::new(false),
            cleared: Notify::new(),
            overdraft: Arc::new(Semaphore::new(1)),
            waiting_calls: AtomicUsize::new(0),
            eased: Notify::new(),
            pools: Mutex::default(),
        })
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// The part of the limit that new instances may fill.
    pub fn room_bytes(&self) -> usize {
        self.limit_bytes - self.limit_bytes / HEADROOM_DIVISOR
    }

    pub fn used_bytes(&self) -> usize {
        self.tally.lock().bytes()
    }

    pub fn instances(&self) -> usize {
        self.tally.lock().instances()
    }

    pub(crate) fn register(&self, pool: Weak<dyn Reclaimable>) {
        let mut pools = self.pools.lock();
        pools.retain(|other| other.strong_count() > 0);
        pools.push(pool);
    }

    /// Makes room by ending an idle instance that no call waits for, of the plugin that was loaded first.
    pub(crate) fn reclaim(&self) -> bool {
        self.pools().iter().any(|pool| !pool.is_wanted() && pool.give_up_one())
    }

    /// Ends idle instances, and then evicts calls, until what stays is within the limit.
    pub(crate) fn enforce(&self) {
        while self.is_over() && self.tally.lock().staying_bytes() > self.limit_bytes {
            if !self.pools().iter().any(|pool| pool.give_up_one()) {
                return self.change(|tally| tally.evict_down_to(self.limit_bytes));
            }
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.is_backed_up.load(SeqCst)
    }

    pub(crate) fn is_clearing(&self) -> bool {
        self.is_clearing.load(SeqCst)
    }

    pub(crate) async fn cleared(&self) {
        let cleared = self.cleared.notified();
        if self.is_clearing() {
            cleared.await;
        }
    }

    pub(crate) async fn overdraft(&self) -> Option<OwnedSemaphorePermit> {
        self.overdraft.clone().acquire_owned().await.ok()
    }

    pub(crate) fn hold_results(self: &Arc<Self>, bytes: usize) -> HeldResults {
        HeldResults((bytes >= GRAIN_BYTES).then(|| {
            self.change(|tally| tally.add_results(bytes));
            (self.clone(), bytes)
        }))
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

    fn pools(&self) -> Vec<Arc<dyn Reclaimable>> {
        self.pools.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Tally) -> T) -> T {
        let mut tally = self.tally.lock();
        let before = tally.promised_bytes();
        let result = change(&mut tally);
        let is_over = tally.bytes() > self.limit_bytes;
        let is_clearing = is_over && tally.staying_bytes() < tally.bytes();
        let is_backed_up = is_over && tally.result_bytes() > 0;
        self.is_over.store(is_over, SeqCst);
        self.is_backed_up.store(is_backed_up, SeqCst);
        let has_cleared = self.is_clearing.swap(is_clearing, SeqCst) && !is_clearing;
        let has_shrunk = tally.promised_bytes() < before;
        drop(tally);
        if has_cleared {
            self.cleared.notify_waiters();
        }
        if has_shrunk {
            self.ease();
        }
        result
    }
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let id = budget.tally.lock().add_plugin();
        Arc::new(Self { budget, throttle: Throttle::new(), id })
    }

    /// The usual cost of an instance or, while calls are throttled, each one's share of the budget.
    pub fn expected_bytes(&self) -> usize {
        let share = self.budget.room_bytes() / self.throttle.allowed();
        self.budget.tally.lock().usual_bytes(self.id).max(share)
    }

    /// Leave for one more call.
    pub fn enter(&self) -> Option<Running<'_>> {
        (!self.budget.is_backed_up() && self.throttle.try_enter()).then(|| Running(self))
    }

    /// Room for one more instance of the usual cost. A plugin is never denied its only one.
    pub fn admit(self: &Arc<Self>) -> Option<Charge> {
        self.budget.change(|tally| {
            let fits = tally.promised_bytes() + tally.usual_bytes(self.id) <= self.budget.room_bytes();
            (fits || tally.instances_of(self.id) == 0).then(|| self.charge_in(tally))
        })
    }

    pub fn charge(self: &Arc<Self>) -> Charge {
        self.budget.change(|tally| self.charge_in(tally))
    }

    pub fn has_several(&self) -> bool {
        self.budget.tally.lock().instances_of(self.id) > 1
    }

    /// Whether an instance should end with its call, since half the headroom is gone.
    pub fn must_shrink(&self) -> bool {
        let (budget, tally) = (&self.budget, self.budget.tally.lock());
        tally.bytes() > budget.room_bytes().midpoint(budget.limit_bytes) && tally.instances_of(self.id) > 1
    }

    fn charge_in(self: &Arc<Self>, tally: &mut Tally) -> Charge {
        let flags = Arc::<Flags>::default();
        Charge { id: tally.add_instance(self.id, flags.clone()), flags, account: self.clone() }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.tally.lock().remove_plugin(self.id);
    }
}

impl Charge {
    pub fn budget(&self) -> &Budget {
        &self.account.budget
    }

    pub fn usual_bytes(&self) -> usize {
        self.budget().tally.lock().usual_bytes(self.account.id)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Tally, usize) -> T) -> T {
        self.budget().change(|tally| change(tally, self.id))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.change(Tally::remove_instance);
        self.budget().ease();
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.throttle.leave();
        self.0.budget.ease();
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

impl Drop for HeldResults {
    fn drop(&mut self) {
        if let Some((budget, bytes)) = &self.0 {
            budget.change(|tally| tally.remove_results(*bytes));
        }
    }
}

impl fmt::Debug for HeldResults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HeldResults").field(&self.0.as_ref().map_or(0, |(_, bytes)| *bytes)).finish()
    }
}

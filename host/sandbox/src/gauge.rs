//! Keeps one instance's charge up to date while it runs, and stops its call when the budget says so.
//!
//! A guest writes only while it is polled, so it is weighed after each poll. One instruction can fill all of
//! its memory, so for the length of a poll it reserves what it has not yet written. Guests for which there
//! is no such room take turns, and so only one at a time can pass the limit.
//!
//! Reading a thread's page faults takes as long as a short poll, so short polls share a reading. Each of their
//! guests is then charged for all the faults, until its pages are counted.

use std::{
    cell::RefCell,
    future::poll_fn,
    mem::{replace, take},
    pin::pin,
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    task::{Poll, Waker, ready},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    Fault,
    budget::{Charge, GRAIN_BYTES},
    footprint::{Footprint, Place},
    page_faults::PageFaults,
    tally::Tally,
    turns::{Meter, Usage},
};

/// What an instance takes beside its memory, stack and tables: its store, and page tables.
const OVERHEAD_BYTES: usize = 40 << 10;
/// A guest with less than this unwritten, such as most in Rust, runs without a reservation.
const UNRESERVED_BYTES: usize = 2 << 20;

/// A thread reads its page faults after this many polls, or after the first poll to end this much later.
const POLLS_PER_READING: usize = 16;
const READING_INTERVAL: Duration = Duration::from_micros(500);

thread_local!(static POLLED: RefCell<Polled> = RefCell::default());

/// The guests that this thread has polled since it last read its page faults.
#[derive(Default)]
struct Polled {
    instances: Vec<Weak<Shared>>,
    faults: PageFaults,
    read_at: Option<Instant>,
}

impl Polled {
    fn is_due(&self) -> bool {
        self.instances.len() >= POLLS_PER_READING
            || self.read_at.is_none_or(|at| at.elapsed() >= READING_INTERVAL)
    }

    fn charge(&mut self) {
        let faults = self.faults.read_new();
        if faults != Some(0) {
            self.instances.sort_unstable_by_key(Weak::as_ptr);
            self.instances.dedup_by(|a, b| a.ptr_eq(b));
            for instance in self.instances.iter().filter_map(Weak::upgrade) {
                let cost = &mut *instance.cost.lock();
                cost.footprint.note_faults(faults);
                instance.update(cost);
            }
        }
        self.instances.clear();
        self.read_at = Some(Instant::now());
    }
}

/// Charges this thread's page faults so far to the guests that it has polled, and so to no later one.
pub(crate) fn charge_page_faults() {
    POLLED.with_borrow_mut(Polled::charge);
}

#[derive(Clone)]
pub(crate) struct Gauge(Arc<Shared>);

struct Shared {
    charge: Charge,
    meter: Meter,
    cost: Mutex<Cost>,
}

#[derive(Default)]
struct Cost {
    footprint: Footprint,
    /// Tables, and bodies and statements in the host's hands.
    host_bytes: usize,
    /// Until its first call has ended. That will probably make it like the others.
    least_bytes: usize,
    charged_bytes: usize,
    has_reserved: bool,
    /// In the running poll.
    has_grown: bool,
    overdraft: Option<OwnedSemaphorePermit>,
}

/// Bytes that the host holds for an instance, which count against the budget until this is dropped.
pub(crate) struct Held {
    instance: Weak<Shared>,
    bytes: usize,
}

impl Gauge {
    pub fn new(charge: Charge, meter: Meter) -> Self {
        let usual_bytes = charge.usual_bytes();
        let cost = Cost { least_bytes: usual_bytes, charged_bytes: usual_bytes, ..Cost::default() };
        Self(Arc::new(Shared { charge, meter, cost: Mutex::new(cost) }))
    }

    pub fn hold(&self, bytes: usize) -> Held {
        let mut held = Held { instance: Arc::downgrade(&self.0), bytes: 0 };
        held.add(bytes);
        held
    }

    /// Drives guest code, unless it is evicted first.
    pub async fn run<T>(&self, guest: impl Future<Output = T>) -> Result<(T, Usage), Fault> {
        let Shared { charge, meter, .. } = &*self.0;
        let (budget, flags) = (charge.budget(), &charge.flags);
        charge.change(Tally::begin_call);
        let mut guest = pin!(meter.run(guest));
        let mut turn = None;
        poll_fn(|context| {
            flags.waker.register(context.waker());
            if self.is_evicted() {
                return Poll::Ready(Err(Fault::Evicted));
            }
            if turn.is_none() {
                let has_room = self.reserve_unwritten();
                turn = (!has_room || budget.is_clearing()).then(|| Box::pin(self.await_turn(has_room)));
            }
            if let Some(waiting) = &mut turn {
                ready!(waiting.as_mut().poll(context));
                turn = None;
            }
            let polled = guest.as_mut().poll(context);
            let _overdraft = self.weigh();
            if polled.is_pending() {
                flags.has_waited.store(meter.has_waited(), SeqCst);
                budget.enforce();
            }
            polled.map(Ok)
        })
        .await
    }

    /// For an instance whose calls wait outside the guest. `waker` hears when the answer may have changed.
    ///
    /// A plugin's oldest instance is never evicted, so what the host holds for it needs a limit of its own.
    pub fn check(&self, waker: &Waker, limit_bytes: usize) -> Result<(), Fault> {
        let Shared { charge, cost, .. } = &*self.0;
        charge.flags.waker.register(waker);
        charge.budget().enforce();
        if self.is_evicted() {
            return Err(Fault::Evicted);
        }
        let overflows = charge.budget().is_over() && cost.lock().host_bytes > limit_bytes;
        if overflows { Err(Fault::Memory { limit_bytes }) } else { Ok(()) }
    }

    pub fn is_evicted(&self) -> bool {
        self.0.charge.flags.is_evicted.load(SeqCst)
    }

    pub fn add_memory(&self, bytes: usize) {
        self.0.cost.lock().footprint.add_memory(bytes);
    }

    /// Completes when the memory may grow.
    pub async fn grow_memory(&self, bytes: usize) {
        {
            let cost = &mut *self.0.cost.lock();
            cost.footprint.grow(bytes);
            cost.has_grown = true;
        }
        if !self.reserve(bytes) {
            // This ends the poll. What the guest has written is weighed, and it waits for its turn.
            self.0.meter.queue(tokio::task::yield_now()).await;
        }
    }

    pub fn locate(&self, place: Place) {
        self.0.cost.lock().footprint.locate(place);
    }

    pub fn end_init(&self) {
        let cost = &mut *self.0.cost.lock();
        cost.footprint.end_init();
        cost.charged_bytes = cost.bytes();
        self.0.charge.change(|tally, id| {
            tally.set(id, cost.charged_bytes);
            tally.settle(id);
        });
    }

    /// From here on the instance is idle, and is not evicted.
    pub fn rest(&self) {
        self.0.charge.change(Tally::end_call);
    }

    /// Also [rests](Self::rest).
    pub fn end_call(&self) {
        self.settle_and(Tally::end_call);
    }

    /// What the instance takes now is its usual cost.
    pub fn settle(&self) {
        self.settle_and(|_, _| ());
    }

    fn settle_and(&self, then: impl FnOnce(&mut Tally, usize)) {
        let cost = &mut *self.0.cost.lock();
        cost.footprint.end_call();
        cost.least_bytes = 0;
        cost.charged_bytes = cost.bytes();
        self.0.charge.change(|tally, id| {
            tally.set(id, cost.charged_bytes);
            tally.settle(id);
            then(tally, id);
        });
    }

    /// For this poll, if there is room.
    fn reserve(&self, bytes: usize) -> bool {
        let Shared { charge, cost, .. } = &*self.0;
        let fits = charge.change(|tally, id| {
            let fits = tally.promised_bytes() + bytes <= charge.budget().limit_bytes();
            fits.then(|| tally.reserve(id, bytes)).is_some()
        });
        cost.lock().has_reserved |= fits;
        fits
    }

    fn reserve_unwritten(&self) -> bool {
        let bytes = self.0.cost.lock().footprint.unwritten_bytes();
        bytes < UNRESERVED_BYTES || self.reserve(bytes)
    }

    async fn await_turn(&self, has_room: bool) {
        let budget = self.0.charge.budget();
        if !has_room {
            let overdraft = budget.overdraft().await;
            self.0.cost.lock().overdraft = overdraft;
        }
        // No guest may write more until the evicted have given theirs back.
        while budget.is_clearing() {
            budget.cleared().await;
        }
    }

    /// On the thread that has just polled the guest. Answers with its turn, if it had to take one.
    fn weigh(&self) -> Option<OwnedSemaphorePermit> {
        let (has_reserved, has_grown, overdraft) = {
            let cost = &mut *self.0.cost.lock();
            self.0.update(cost);
            (take(&mut cost.has_reserved), take(&mut cost.has_grown), cost.overdraft.take())
        };
        POLLED.with_borrow_mut(|polled| {
            polled.instances.push(Arc::downgrade(&self.0));
            if has_reserved || has_grown || overdraft.is_some() || polled.is_due() {
                polled.charge();
            }
        });
        if has_reserved {
            self.0.charge.change(Tally::release);
        }
        overdraft
    }
}

impl Shared {
    fn update(&self, cost: &mut Cost) {
        let bytes = cost.bytes();
        if bytes.abs_diff(cost.charged_bytes) >= GRAIN_BYTES {
            cost.charged_bytes = bytes;
            self.charge.change(|tally, id| tally.set(id, bytes));
        }
    }
}

impl Cost {
    fn bytes(&self) -> usize {
        (OVERHEAD_BYTES + self.footprint.bytes() + self.host_bytes).max(self.least_bytes)
    }
}

impl Held {
    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub fn set(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        let Some(instance) = self.instance.upgrade() else { return };
        let before = replace(&mut self.bytes, bytes);
        let cost = &mut *instance.cost.lock();
        cost.host_bytes = cost.host_bytes - before + bytes;
        instance.update(cost);
        if bytes > before && instance.charge.budget().is_over() {
            // This may be another task than the call's, and it is the call that enforces the budget.
            instance.charge.flags.waker.wake();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}

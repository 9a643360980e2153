//! Keeps one plugin's long computations from crowding the async workers that all pipelines share.
//!
//! A call runs freely for one slice. After that it is *heavy*, and runs a tick at a time on one of
//! its plugin's few turns, so the run queue holds those few however many calls spin. While any call
//! is heavy, new ones enter through a second gate: their free slices cannot add up to a stall, and
//! quick ones still do not queue behind the heavy.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::UpdateDeadline;

use crate::ticker::Ticker;

const FREE_SLICE: Duration = Duration::from_millis(4);

/// Shared by all instances of one plugin.
pub(crate) struct Turns {
    ticker: Arc<Ticker>,
    heavy_calls: AtomicUsize,
    heavy_gate: Arc<Semaphore>,
    entry_gate: Arc<Semaphore>,
    has_waited: AtomicBool,
}

impl Turns {
    pub fn new(ticker: Arc<Ticker>) -> Self {
        let half_the_cores = thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1));
        Self {
            ticker,
            heavy_calls: AtomicUsize::new(0),
            heavy_gate: Arc::new(Semaphore::new(half_the_cores)),
            entry_gate: Arc::new(Semaphore::new(half_the_cores)),
            has_waited: AtomicBool::new(false),
        }
    }

    /// Whether new calls have to wait at the gate.
    pub fn is_crowded(&self) -> bool {
        self.heavy_calls.load(Ordering::Relaxed) > 0
    }

    /// Whether a call ever stopped for something other than its turn.
    pub fn has_waited(&self) -> bool {
        self.has_waited.load(Ordering::Relaxed)
    }
}

async fn pass(gate: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    let turn = gate.clone().acquire_owned().await.ok();
    // Tokio runs a task woken by a permit next, ahead of other tasks, timers and sockets.
    tokio::task::yield_now().await;
    turn
}

/// Times the calls of one instance.
#[derive(Clone)]
pub(crate) struct Meter {
    turns: Arc<Turns>,
    call: Arc<Mutex<Call>>,
}

struct Call {
    resumed: Instant,
    busy: Duration,
    heavy: bool,
    queued: bool,
    waited: bool,
    turn: Option<OwnedSemaphorePermit>,
}

/// What a finished call cost.
pub(crate) struct Usage {
    /// Time on a thread, without waits.
    pub busy: Duration,
    waited: bool,
}

impl Meter {
    pub fn new(turns: Arc<Turns>) -> Self {
        let call = Call {
            resumed: Instant::now(),
            busy: Duration::ZERO,
            heavy: false,
            queued: false,
            waited: false,
            turn: None,
        };
        Self { turns, call: Arc::new(Mutex::new(call)) }
    }

    /// Drives guest code. No turn is held while it waits.
    pub async fn run<T>(&self, guest: impl Future<Output = T>) -> (T, Usage) {
        let _end = EndOfCall(self);
        if self.turns.heavy_calls.load(Ordering::Relaxed) > 0 {
            let turn = pass(&self.turns.entry_gate).await;
            self.call.lock().turn = turn;
        }
        let mut guest = pin!(guest);
        let output = poll_fn(|context| {
            self.call.lock().resumed = Instant::now();
            let polled = self.turns.ticker.watch(|| guest.as_mut().poll(context));
            let call = &mut *self.call.lock();
            call.busy += call.resumed.elapsed();
            call.turn = None;
            call.waited |= polled.is_pending() && !call.queued;
            polled
        })
        .await;
        let call = self.call.lock();
        (output, Usage { busy: call.busy, waited: call.waited })
    }

    /// Whether the running call has stopped for something other than its turn.
    pub fn has_waited(&self) -> bool {
        self.call.lock().waited
    }

    /// For how long the running call has computed.
    pub fn busy(&self) -> Duration {
        self.call.lock().busy
    }

    /// Runs inside the guest. Like the wait for a turn, this one is not the guest's own.
    pub async fn queue<T>(&self, wait: impl Future<Output = T>) -> T {
        self.call.lock().queued = true;
        let output = wait.await;
        self.call.lock().queued = false;
        output
    }

    /// Lets a call's waits mark the whole plugin. Those of `init` say nothing about its calls.
    pub fn note(&self, usage: &Usage) {
        if usage.waited {
            self.turns.has_waited.store(true, Ordering::Relaxed);
        }
    }

    /// Runs inside the guest, at each tick.
    pub fn on_tick(&self) -> UpdateDeadline {
        let mut call = self.call.lock();
        if call.busy + call.resumed.elapsed() < FREE_SLICE {
            return UpdateDeadline::Continue(1);
        }
        if !call.heavy {
            call.heavy = true;
            self.turns.heavy_calls.fetch_add(1, Ordering::Relaxed);
        }
        call.queued = true;
        let meter = self.clone();
        let next_turn = async move {
            let turn = pass(&meter.turns.heavy_gate).await;
            let mut call = meter.call.lock();
            call.turn = turn;
            call.queued = false;
        };
        UpdateDeadline::YieldCustom(1, Box::pin(next_turn))
    }
}

/// Resets the meter, also when the call is dropped.
struct EndOfCall<'a>(&'a Meter);

impl Drop for EndOfCall<'_> {
    fn drop(&mut self) {
        let mut call = self.0.call.lock();
        if call.heavy {
            self.0.turns.heavy_calls.fetch_sub(1, Ordering::Relaxed);
        }
        (call.busy, call.turn) = (Duration::ZERO, None);
        (call.heavy, call.queued, call.waited) = (false, false, false);
    }
}

//! Hands a shadow some of the handler's calls, with all that they asked and were answered.
//!
//! While no shadow wants one, this costs a call one read of a counter.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use weir_core::{Delivery, Outcome};
use weir_sandbox::{Exchange, Handled, Tape};

/// Being recorded or waiting to be compared. With several, a slow downstream still gives many.
const CALLS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct CallSampler {
    wanted: AtomicUsize,
    shadow: Mutex<Option<mpsc::Sender<Option<RecordedCall>>>>,
}

pub struct RecordedCall {
    pub deliveries: Vec<Delivery>,
    pub outcomes: Vec<Outcome>,
    pub computing: Duration,
    /// `None` if they were too large.
    pub exchanges: Option<Vec<Exchange>>,
}

/// It reports to the shadow even if its call is cancelled, so that another takes its place.
pub struct Recording {
    pub tape: Arc<Tape>,
    call: Option<RecordedCall>,
    shadow: mpsc::Sender<Option<RecordedCall>>,
}

/// Dropping it ends the sampling.
pub struct RecordedCalls {
    sampler: Arc<CallSampler>,
    calls: mpsc::Receiver<Option<RecordedCall>>,
    unwanted: usize,
}

impl CallSampler {
    /// `None` while another shadow runs.
    pub fn open(self: &Arc<Self>) -> Option<RecordedCalls> {
        let mut shadow = self.shadow.lock();
        if shadow.is_some() {
            return None;
        }
        let (sender, calls) = mpsc::channel(CALLS_AT_ONCE);
        *shadow = Some(sender);
        Some(RecordedCalls { sampler: self.clone(), calls, unwanted: CALLS_AT_ONCE })
    }

    pub fn begin(&self) -> Option<Box<Recording>> {
        self.wanted.fetch_update(Relaxed, Relaxed, |wanted| wanted.checked_sub(1)).ok()?;
        Some(Box::new(Recording { shadow: self.shadow.lock().clone()?, tape: Tape::recording(), call: None }))
    }
}

impl Recording {
    pub fn end(&mut self, deliveries: &[Delivery], handled: &Handled) {
        let (deliveries, outcomes) = (deliveries.to_vec(), handled.outcomes.clone());
        self.call =
            Some(RecordedCall { deliveries, outcomes, computing: handled.busy, exchanges: self.tape.take() });
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.shadow.try_send(self.call.take()).ok();
    }
}

impl RecordedCalls {
    /// Only asking for one has another recorded, so the shadow sets the pace.
    pub async fn next(&mut self) -> Option<RecordedCall> {
        loop {
            self.sampler.wanted.fetch_add(std::mem::take(&mut self.unwanted), Relaxed);
            let call = self.calls.recv().await?;
            self.unwanted += 1;
            if call.is_some() {
                return call;
            }
        }
    }
}

impl Drop for RecordedCalls {
    fn drop(&mut self) {
        self.sampler.wanted.store(0, Relaxed);
        *self.sampler.shadow.lock() = None;
    }
}

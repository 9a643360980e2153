//! Many calls of an async handler in one instance, as `wit/stepped.wit` describes.
//!
//! A call joins its plugin's [line], and costs no task, timer or stack. A [worker] is a task that
//! leases one instance, takes calls from the line, steps the guest, and does its [requests].

mod capacity;
mod input;
mod line;
mod operation;
mod output;
mod requests;
mod worker;

use std::{
    mem::take,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread,
};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use weir_core::{Delivery, Reason};

use self::{
    line::{Answer, Line, Seat, Submission},
    worker::Worker,
};
use crate::{Fault, pool::HandlerPool, trace::Scope};

/// Serves the calls of one async handler.
pub(crate) struct Stepper {
    pool: Arc<HandlerPool>,
    line: Mutex<Line>,
}

impl Stepper {
    pub fn new(pool: Arc<HandlerPool>) -> Arc<Self> {
        Arc::new(Self { pool, line: Mutex::new(Line::new()) })
    }

    pub fn call<'a>(
        self: &'a Arc<Self>,
        batch: &'a [Delivery],
        context: crate::CallContext<'a>,
    ) -> impl Future<Output = Answer> + 'a {
        Call { stepper: self, unsent: Some((batch, context)), slot: None }
    }

    pub fn calls_per_instance(&self) -> usize {
        self.line.lock().capacity.calls()
    }

    /// Also starts the workers that the change calls for.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut line = self.line.lock();
        let result = change(&mut line);
        if !line.hired.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            let hired = take(&mut line.hired);
            drop(line);
            hired.into_iter().for_each(|seat| self.clone().spawn(&runtime, seat));
        }
        result
    }

    fn spawn(self: Arc<Self>, runtime: &Handle, seat: Seat) {
        runtime.spawn(Scope::Untraced.around(async move {
            let _leaving = Leaving(&self, &seat);
            let leased = self.pool.lease().await.and_then(|lease| match lease.instance.entries.step {
                Some(step) => Ok(Worker::new(&self, &seat, lease, step)),
                None => Err(Fault::Start("it is not async, as the first one was".to_owned())),
            });
            match leased {
                Ok(worker) => worker.run().await,
                Err(fault) => {
                    self.change(|line| line.fail_start(&seat, &fault)).into_iter().for_each(Waker::wake)
                }
            }
        }));
    }
}

/// Gives up a worker's seat, even after a panic.
struct Leaving<'a>(&'a Arc<Stepper>, &'a Seat);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let lost = thread::panicking().then(|| Fault::Trap(Reason::plain("the host failed in this call")));
        self.0.change(|line| line.leave(self.1, lost)).into_iter().for_each(Waker::wake);
    }
}

struct Call<'a> {
    stepper: &'a Arc<Stepper>,
    unsent: Option<(&'a [Delivery], crate::CallContext<'a>)>,
    slot: Option<usize>,
}

impl Future for Call<'_> {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        let (stepper, waker) = (self.stepper, context.waker());
        if let Some((batch, given)) = self.unsent.take() {
            let submission = Submission::new(batch, given);
            let instance_bytes = submission.is_apart.then(|| stepper.pool.instance_bytes());
            self.slot = Some(stepper.change(|line| line.join(submission, instance_bytes, waker.clone())));
            return Poll::Pending;
        }
        let answer = self.slot.and_then(|slot| stepper.line.lock().collect(slot, waker));
        self.slot = self.slot.filter(|_| answer.is_none());
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            // A transaction or an answer is dropped outside the lock.
            let _left = self.stepper.line.lock().cancel(slot);
        }
    }
}

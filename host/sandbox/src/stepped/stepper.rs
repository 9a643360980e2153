//! Holds an async handler's line, and starts the workers that it calls for.

use std::{mem::take, sync::Arc, task::Waker, thread};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use weir_core::Reason;

use super::{
    line::{Line, Seat},
    worker::Worker,
};
use crate::{Fault, pool::HandlerPool, trace::Scope};

/// Serves the calls of one async handler.
pub(crate) struct Stepper {
    pub(super) pool: Arc<HandlerPool>,
    pub(super) line: Mutex<Line>,
}

impl Stepper {
    pub fn new(pool: Arc<HandlerPool>) -> Arc<Self> {
        Arc::new(Self { pool, line: Mutex::new(Line::new()) })
    }

    pub fn calls_per_instance(&self) -> usize {
        self.line.lock().capacity.calls()
    }

    /// Also starts the workers that the change calls for.
    pub(super) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Line) -> T) -> T {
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

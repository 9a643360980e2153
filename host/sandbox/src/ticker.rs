//! The thread that interrupts guests. It is not a task, since spinning guests can hold every async
//! worker, and it sleeps while no guest code runs.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(1);

pub(crate) struct Ticker {
    running: Arc<AtomicUsize>,
    thread: Wake,
}

/// Dropped after `running`, so the thread wakes to find that gone, and ends.
struct Wake(Thread);

impl Drop for Wake {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl Ticker {
    pub fn start(engines: Vec<Engine>) -> io::Result<Self> {
        let running = Arc::new(AtomicUsize::new(0));
        let watched = Arc::downgrade(&running);
        let handle = thread::Builder::new().name("weir-epoch".into()).spawn(move || {
            while let Some(guests) = watched.upgrade().map(|running| running.load(Ordering::SeqCst)) {
                if guests == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                engines.iter().for_each(Engine::increment_epoch);
            }
        })?;
        Ok(Self { running, thread: Wake(handle.thread().clone()) })
    }

    /// Epochs advance while `guest_code` runs.
    pub fn watch<T>(&self, guest_code: impl FnOnce() -> T) -> T {
        if self.running.fetch_add(1, Ordering::SeqCst) == 0 {
            self.thread.0.unpark();
        }
        let result = guest_code();
        self.running.fetch_sub(1, Ordering::SeqCst);
        result
    }
}

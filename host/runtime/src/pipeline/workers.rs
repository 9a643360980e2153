//! Runs a pipeline's calls in a few long-lived tasks. Calls go there, and their ends come back, in batches.
//!
//! A task and a wake-up of the driver for each call would cost more than many calls do. Only a plain handler that
//! waits gets them: its calls cost far more, and wake at any time, so they gain from moving between threads.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    future::poll_fn,
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, task};
use tokio_util::task::AbortOnDropHandle;
use weir_engine::{Call, CallId};

use super::{Event, PluginSet, Settled, future_set::FutureSet, reporting::spawn_reporting, runner::Runner};

/// After this long a worker reports what has ended, and lets other tasks have its thread.
const TIME_SLICE: Duration = Duration::from_micros(200);

/// A report of this many messages is a good deal of work for the driver, which may have been woken on the worker's own
/// core. Linux would leave it waiting there for milliseconds, while the other cores run out of calls. So the worker
/// gives way. Slower handlers do not, since on a crowded machine that gives time to other programs too.
const LARGE_REPORT: usize = 128;

/// With only one for each core, two busy workers often wait on one thread while another thread is idle.
const WORKERS_PER_CORE: usize = 4;

pub struct Workers {
    workers: Vec<Worker>,
    cores: usize,
    /// Not yet handed over.
    starting: Vec<Call>,
    cancelled: Vec<CallId>,
    /// The calls that have a task of their own.
    tasks: HashMap<CallId, AbortOnDropHandle<()>>,
    runner: Arc<Runner>,
    events: mpsc::UnboundedSender<Event>,
}

struct Worker {
    /// The window bounds what is in it.
    orders: mpsc::UnboundedSender<Order>,
    /// The calls that it has been given, and that have not ended.
    load: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

enum Order {
    Start(PluginSet, Vec<Call>),
    /// Sorted.
    Cancel(Arc<[CallId]>),
}

impl Workers {
    pub fn start(runner: &Arc<Runner>, events: &mpsc::UnboundedSender<Event>) -> Self {
        let start = |_| {
            let ((orders, inbox), load) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
            let (runner, outbox, shared_load) = (runner.clone(), events.clone(), load.clone());
            // It yields by the clock. Tokio's budget would stop every call once the first few had spent it.
            let serving =
                task::unconstrained(
                    async move { match serve(&runner, inbox, &shared_load, &outbox).await {} },
                );
            let task = spawn_reporting(events, serving, Event::Crashed("a task that runs calls"));
            Worker { orders, load, _task: AbortOnDropHandle::new(task) }
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers = (0..WORKERS_PER_CORE * cores).map(start).collect();
        let (starting, cancelled, tasks) = Default::default();
        Self { workers, cores, starting, cancelled, tasks, runner: runner.clone(), events: events.clone() }
    }

    pub fn call(&mut self, call: Call) {
        self.starting.push(call);
    }

    pub fn cancel(&mut self, call: CallId) {
        self.cancelled.push(call);
    }

    pub fn note_settled(&mut self, call: CallId) {
        if !self.tasks.is_empty() {
            self.tasks.remove(&call);
        }
    }

    /// Hands over what has been asked for since the last time, and says whether that starts any call.
    pub fn flush(&mut self, plugins: &PluginSet) -> bool {
        let starts_calls = !self.starting.is_empty();
        self.spawn_waiting(plugins);
        // An async handler's code runs on its instances' tasks, and more workers would only contend for their line.
        let is_async = self.starting.iter().all(|call| plugins.on(call.route).is_async());
        let workers =
            self.workers.get(..self.cores.div_ceil(2)).filter(|_| is_async).unwrap_or(&self.workers);
        let share = self.starting.len().div_ceil(self.cores.min(workers.len()).max(1));
        let mut calls = self.starting.drain(..);
        while calls.len() > 0
            && let Some(worker) = workers.iter().min_by_key(|it| it.load.load(Ordering::Relaxed))
        {
            let calls: Vec<_> = calls.by_ref().take(share).collect();
            worker.load.fetch_add(calls.len(), Ordering::Relaxed);
            worker.orders.send(Order::Start(plugins.clone(), calls)).ok();
        }
        self.cancelled.retain(|call| self.tasks.remove(call).is_none());
        if !self.cancelled.is_empty() {
            self.cancelled.sort_unstable();
            let cancelled: Arc<[_]> = mem::take(&mut self.cancelled).into();
            for worker in &self.workers {
                worker.orders.send(Order::Cancel(cancelled.clone())).ok();
            }
        }
        starts_calls
    }

    fn spawn_waiting(&mut self, plugins: &PluginSet) {
        let waits_plainly = |call: &mut Call| {
            let handler = plugins.on(call.route);
            !handler.is_async() && handler.waits()
        };
        for call in self.starting.extract_if(.., waits_plainly) {
            let (id, handler, runner) = (call.id, plugins.on(call.route).clone(), self.runner.clone());
            let run = async move { Event::Settled(vec![runner.run(handler, call).await]) };
            let task = spawn_reporting(&self.events, run, Event::Crashed("a task that runs a call"));
            self.tasks.insert(id, AbortOnDropHandle::new(task));
        }
    }

    /// Cancels every call.
    pub fn stop(&mut self) {
        self.workers.clear();
        self.tasks.clear();
    }
}

async fn serve(
    runner: &Runner,
    mut orders: mpsc::UnboundedReceiver<Order>,
    load: &AtomicUsize,
    events: &mpsc::UnboundedSender<Event>,
) -> Infallible {
    let (mut running, mut new) = (FutureSet::new(), VecDeque::new());
    let mut ended: Vec<Settled> = Vec::new();
    loop {
        // Ready when its time is up, and pending when it has nothing to do.
        let slice = poll_fn(|context| {
            let (began, mut is_over) = (Instant::now(), false);
            while !is_over {
                while let Poll::Ready(Some(order)) = orders.poll_recv(context) {
                    match order {
                        Order::Start(plugins, calls) => {
                            new.extend(calls.into_iter().map(|call| (plugins.on(call.route).clone(), call)));
                        }
                        Order::Cancel(ids) => {
                            let is_cancelled = |id: &CallId| ids.binary_search(id).is_ok();
                            let before = new.len();
                            new.retain(|(_, call)| !is_cancelled(&call.id));
                            let dropped = before - new.len() + running.cancel(is_cancelled);
                            load.fetch_sub(dropped, Ordering::Relaxed);
                        }
                    }
                }
                if !running.gather(context.waker()) && new.is_empty() {
                    break;
                }
                // In turns, so that neither kind keeps the other waiting.
                while !is_over && (running.has_due() || !new.is_empty()) {
                    ended.extend(running.poll_due());
                    if let Some((handler, call)) = new.pop_front() {
                        ended.extend(running.start(call.id, Box::pin(runner.run(handler, call))));
                    }
                    is_over = began.elapsed() >= TIME_SLICE;
                }
            }
            if !ended.is_empty() {
                load.fetch_sub(ended.len(), Ordering::Relaxed);
                let messages: usize = ended.iter().map(|call| call.verdicts.len()).sum();
                let next = Vec::with_capacity(ended.len());
                events.send(Event::Settled(mem::replace(&mut ended, next))).ok();
                if is_over && messages >= LARGE_REPORT {
                    thread::yield_now();
                }
            }
            if is_over { Poll::Ready(()) } else { Poll::Pending }
        });
        slice.await;
        task::yield_now().await;
    }
}

//! Many futures in one task. Unlike `FuturesUnordered` it polls one at a time, so that its task can yield between
//! any two, and it drops any of them on request.

use std::{
    collections::VecDeque,
    mem,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

pub struct FutureSet<Key, F> {
    slots: Vec<Slot<Key, F>>,
    vacant: Vec<usize>,
    /// Slots to poll, in turn. Each is here or in `woken` at most once.
    due: VecDeque<usize>,
    woken: Arc<Woken>,
}

/// Its waker serves one future after another. A late wake costs the next one a needless poll.
struct Slot<Key, F> {
    future: Option<(Key, Pin<Box<F>>)>,
    signal: Arc<Signal>,
    waker: Waker,
}

struct Signal {
    slot: usize,
    is_queued: AtomicBool,
    woken: Arc<Woken>,
}

#[derive(Default)]
struct Woken {
    slots: Mutex<VecDeque<usize>>,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::AcqRel) {
            let mut slots = self.woken.slots.lock();
            slots.push_back(self.slot);
            let is_first = slots.len() == 1;
            drop(slots);
            if is_first {
                self.woken.task.wake();
            }
        }
    }
}

impl<Key, F: Future> FutureSet<Key, F> {
    pub fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), due: VecDeque::new(), woken: Arc::default() }
    }

    /// Polls it for the first time, and keeps it unless that ends it.
    pub fn start(&mut self, key: Key, future: Pin<Box<F>>) -> Option<F::Output> {
        let slot = self.vacant.pop().unwrap_or_else(|| self.add_slot());
        self.slots[slot].future = Some((key, future));
        self.poll(slot)
    }

    /// Makes those due that have been woken, and says whether any is due. If not, `task` is woken for the next.
    pub fn gather(&mut self, task: &Waker) -> bool {
        if self.due.is_empty() {
            self.woken.task.register(task);
            mem::swap(&mut self.due, &mut self.woken.slots.lock());
        }
        self.has_due()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Polls the next that is due, and gives its output if that ends it.
    pub fn poll_due(&mut self) -> Option<F::Output> {
        let slot = self.due.pop_front()?;
        // A swap, so that the poll sees what was done before a wake that found the slot queued.
        self.slots[slot].signal.is_queued.swap(false, Ordering::AcqRel);
        self.poll(slot)
    }

    /// Returns how many it dropped.
    pub fn cancel(&mut self, is_cancelled: impl Fn(&Key) -> bool) -> usize {
        let before = self.vacant.len();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if slot.future.take_if(|(key, _)| is_cancelled(key)).is_some() {
                self.vacant.push(index);
            }
        }
        self.vacant.len() - before
    }

    fn poll(&mut self, slot: usize) -> Option<F::Output> {
        let Slot { future, waker, .. } = &mut self.slots[slot];
        let polled = future.as_mut()?.1.as_mut().poll(&mut Context::from_waker(waker));
        let Poll::Ready(output) = polled else { return None };
        *future = None;
        self.vacant.push(slot);
        Some(output)
    }

    fn add_slot(&mut self) -> usize {
        let slot = self.slots.len();
        let signal = Arc::new(Signal { slot, is_queued: AtomicBool::new(false), woken: self.woken.clone() });
        self.slots.push(Slot { future: None, waker: signal.clone().into(), signal });
        slot
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    fn finished<F: Future>(set: &mut FutureSet<usize, F>) -> Vec<F::Output> {
        let mut outputs = Vec::new();
        while set.gather(Waker::noop()) {
            outputs.extend(set.poll_due());
        }
        outputs
    }

    #[test]
    fn futures_end_in_the_order_of_their_wakes_and_a_cancelled_one_is_dropped_alone() {
        let mut set = FutureSet::new();
        let start = |set: &mut FutureSet<_, _>, key| {
            let (sender, receiver) = oneshot::channel::<usize>();
            assert_eq!(set.start(key, Box::pin(receiver.map(Result::unwrap))), None);
            sender
        };
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|key| start(&mut set, key));
        fourth.send(3).unwrap();
        assert_eq!(set.cancel(|key| key % 2 == 1), 2);
        assert!(second.is_closed());

        // This one takes a slot that is still queued for the future before it.
        let fifth = start(&mut set, 4);
        assert_eq!(finished(&mut set), [0; 0]);
        [(third, 2), (fifth, 4), (first, 0)].into_iter().for_each(|(sender, key)| sender.send(key).unwrap());
        assert_eq!(finished(&mut set), [2, 4, 0]);
        assert_eq!(set.slots.len(), 4);
    }
}

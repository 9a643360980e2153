//! Runs the calls of an async handler, as `wit/stepped.wit` describes.
//!
//! A call takes a slot, which keeps its waker, its future's box and its buffers for the next call. So a
//! small message allocates nothing here.

use std::{
    collections::VecDeque,
    mem,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

use crate::{
    Message, Outcome,
    bindings::stepped::{Call, Input, Output},
    origin::{self, Origins},
    packed::{self, Rest},
    requests,
};

/// Larger buffers are freed with their call, or every slot would grow to the largest message.
const KEPT_BYTES: usize = 2048;

/// Goes into a call's future with the messages, and comes back with their outcomes.
#[derive(Default)]
pub(crate) struct Batch {
    pub messages: Vec<Message>,
    pub outcomes: Vec<Outcome>,
}

pub(crate) struct Executor<S, F> {
    start: S,
    /// Tells the host whose code runs.
    enter: fn(u32),
    entered: Option<u32>,
    slots: Vec<Slot<F>>,
    free: Vec<usize>,
    woken: Arc<Woken>,
}

struct Slot<F> {
    call: u32,
    future: Pin<Box<Option<F>>>,
    signal: Arc<Signal>,
    waker: Waker,
    origins: Origins,
    spare: Batch,
}

/// The slots to poll, oldest first.
#[derive(Default)]
struct Woken(Mutex<VecDeque<usize>>);

impl Woken {
    fn queue(&self) -> MutexGuard<'_, VecDeque<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pop(&self) -> Option<usize> {
        self.queue().pop_front()
    }
}

struct Signal {
    slot: usize,
    is_queued: AtomicBool,
    woken: Arc<Woken>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Relaxed) {
            self.woken.queue().push_back(self.slot);
        }
    }
}

impl<S: Fn(Batch) -> F, F: Future<Output = Batch>> Executor<S, F> {
    pub fn new(start: S, enter: fn(u32)) -> Self {
        Self { start, enter, entered: None, slots: Vec::new(), free: Vec::new(), woken: Arc::default() }
    }

    pub fn step(&mut self, input: Input) -> Output {
        let mut output = Output {
            abandoned: Vec::new(),
            requests: Vec::new(),
            ended: Vec::with_capacity(input.calls.len() + input.completions.len()),
            outcomes: Vec::with_capacity(input.calls.len() + input.completions.len()),
        };
        self.entered = None;
        self.cancel(input.cancelled);
        for completion in input.completions {
            requests::complete(completion.request, completion.answer);
        }
        // Older calls go first, and so free their slots for the new ones.
        self.poll_woken(&mut output);
        let mut rest = Rest::new(&input.messages);
        for call in input.calls {
            let slot = self.begin(call, &mut rest);
            self.poll(slot, &mut output);
        }
        self.poll_woken(&mut output);
        requests::leave();
        (output.abandoned, output.requests) = requests::take();
        output
    }

    fn cancel(&mut self, mut calls: Vec<u32>) {
        if calls.is_empty() {
            return;
        }
        calls.sort_unstable();
        let is_cancelled = |slot: &Slot<F>| slot.future.is_some() && calls.binary_search(&slot.call).is_ok();
        let cancelled: Vec<_> = (0..self.slots.len()).filter(|&at| is_cancelled(&self.slots[at])).collect();
        cancelled.iter().for_each(|&slot| requests::orphan(slot, false));
        for index in cancelled {
            // Its destructors are its code.
            self.switch_to(index);
            let slot = &mut self.slots[index];
            slot.future.set(None);
            slot.origins = Origins::default();
            self.free.push(index);
        }
    }

    fn begin(&mut self, call: Call, rest: &mut Rest) -> usize {
        let index = self.free.pop().unwrap_or_else(|| self.add_slot());
        let slot = &mut self.slots[index];
        let mut batch = mem::take(&mut slot.spare);
        batch.messages.resize_with(call.messages as usize, packed::blank);
        batch.messages.iter_mut().for_each(|message| rest.message(message));
        slot.call = call.id;
        requests::begin(call.id, index, &batch.messages);
        slot.future.set(Some((self.start)(batch)));
        index
    }

    fn add_slot(&mut self) -> usize {
        let slot = self.slots.len();
        let signal = Arc::new(Signal { slot, is_queued: AtomicBool::new(false), woken: self.woken.clone() });
        self.slots.push(Slot {
            call: 0,
            future: Box::pin(None),
            waker: signal.clone().into(),
            signal,
            origins: Origins::default(),
            spare: Batch::default(),
        });
        slot
    }

    fn poll_woken(&mut self, output: &mut Output) {
        while let Some(index) = self.woken.pop() {
            self.slots[index].signal.is_queued.store(false, Relaxed);
            // A waker may outlive its call.
            if self.slots[index].future.is_some() {
                self.poll(index, output);
            }
        }
    }

    fn switch_to(&mut self, index: usize) {
        let call = self.slots[index].call;
        if self.entered.replace(call) != Some(call) {
            (self.enter)(call);
        }
        requests::enter(index);
    }

    fn poll(&mut self, index: usize, output: &mut Output) {
        self.switch_to(index);
        let slot = &mut self.slots[index];
        let future = slot.future.as_mut().as_pin_mut().expect("the slot holds a call");
        origin::swap(&mut slot.origins);
        let polled = future.poll(&mut Context::from_waker(&slot.waker));
        origin::swap(&mut slot.origins);
        let Poll::Ready(mut batch) = polled else { return };

        slot.future.set(None);
        requests::orphan(index, true);
        // Otherwise the outcomes of later calls would go to the wrong messages.
        let (messages, outcomes) = (batch.messages.len(), batch.outcomes.len());
        assert!(messages == outcomes, "the handler gave {outcomes} outcomes for {messages} messages");
        slot.origins.mark(&mut batch.outcomes);
        output.ended.push(slot.call);
        output.outcomes.append(&mut batch.outcomes);
        if matches!(&batch.messages[..], [message] if buffer_bytes(message) <= KEPT_BYTES) {
            slot.spare = batch;
        }
        self.free.push(index);
    }
}

fn buffer_bytes(message: &Message) -> usize {
    let bytes = |field: &Option<Vec<u8>>| field.as_ref().map_or(0, Vec::capacity);
    let headers = message.headers.iter().map(|header| header.name.capacity() + bytes(&header.value));
    let list = message.headers.capacity() * size_of::<crate::Header>();
    bytes(&message.key) + bytes(&message.payload) + list + headers.sum::<usize>()
}

#[cfg(test)]
mod tests;

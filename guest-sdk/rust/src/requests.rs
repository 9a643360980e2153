//! What async handlers have asked of the host, from the first poll until the answer is taken.

use std::{
    cell::RefCell,
    future::poll_fn,
    mem,
    ops::Range,
    task::{Context, Poll, Waker},
};

use crate::Message;
pub(crate) use crate::bindings::stepped::{Answer, Operation, Request};

/// Why a request has no answer, which another call may be waiting for.
pub(crate) const CALL_IS_OVER: &str = "the call that made this request is over";

thread_local! {
    static TABLE: RefCell<Table> = const { RefCell::new(Table::new()) };
}

struct Table {
    /// By request id.
    entries: Vec<Entry>,
    free: Vec<u32>,
    /// Made in this step, in order. One that was dropped again leaves a gap.
    unsent: Vec<Option<Request>>,
    abandoned: Vec<u32>,
    /// The slot of the call whose code runs.
    running: Option<usize>,
    /// By slot.
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    id: u32,
    /// How many calls have ended in this slot.
    generation: u64,
    /// Their addresses, since a copy may be of an earlier attempt. Empty in `testing::run`, which does not know them.
    messages: Range<*const Message>,
    /// Requests that are unsent or unanswered.
    open: u32,
}

/// Names one call, also after its slot has gone to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    slot: usize,
    generation: u64,
}

enum Entry {
    Free,
    Open { slot: usize, unsent_at: Option<usize>, waker: Waker },
    Settled(Option<Answer>),
}

impl Table {
    const fn new() -> Self {
        Self {
            entries: Vec::new(),
            free: Vec::new(),
            unsent: Vec::new(),
            abandoned: Vec::new(),
            running: None,
            calls: Vec::new(),
        }
    }

    /// `None` if its owner is over.
    fn add(&mut self, operation: Operation, owner: Option<Owner>, waker: Waker) -> Option<u32> {
        let running = self.running.expect("only an async handler, or `testing::run`, can await a request");
        let slot = owner.map_or(running, |owner| owner.slot);
        let call = &mut self.calls[slot];
        if owner.is_some_and(|owner| owner.generation != call.generation) {
            return None;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(Entry::Free);
            self.entries.len() as u32 - 1
        });
        self.entries[id as usize] = Entry::Open { slot, unsent_at: Some(self.unsent.len()), waker };
        self.unsent.push(Some(Request { id, call: call.id, operation }));
        call.open += 1;
        Some(id)
    }

    /// Returns the waker, which is foreign code and must not run while the table is borrowed.
    fn close(&mut self, id: u32, next: Entry, tell_host: bool) -> Option<Waker> {
        let Entry::Open { slot, unsent_at, waker } = mem::replace(&mut self.entries[id as usize], next)
        else {
            return None;
        };
        self.calls[slot].open -= 1;
        match unsent_at {
            Some(index) => self.unsent[index] = None,
            None if tell_host => self.abandoned.push(id),
            None => {}
        }
        Some(waker)
    }
}

/// `slot` is small, and no other live call has it.
pub(crate) fn begin(id: u32, slot: usize, messages: &[Message]) {
    TABLE.with_borrow_mut(|table| {
        if table.calls.len() <= slot {
            table.calls.resize_with(slot + 1, Call::default);
        }
        let call = &mut table.calls[slot];
        (call.id, call.messages) = (id, messages.as_ptr_range());
    });
}

/// Until [`leave`], requests without an owner belong to the call in this slot.
pub(crate) fn enter(slot: usize) {
    TABLE.with_borrow_mut(|table| table.running = Some(slot));
}

/// The running call, which must be the message's. `None` in a test that has not begun to run.
#[track_caller]
pub(crate) fn owner_of(message: &Message) -> Option<Owner> {
    let (owner, has_it) = TABLE.with_borrow(|table| {
        let slot = table.running?;
        let Call { generation, messages, .. } = &table.calls[slot];
        Some((
            Owner { slot, generation: *generation },
            messages.is_empty() || messages.contains(&&raw const *message),
        ))
    })?;
    assert!(
        has_it,
        "`sql::transaction` needs the handler's own message, not a copy; its result can be moved"
    );
    Some(owner)
}

pub(crate) fn leave() {
    TABLE.with_borrow_mut(|table| table.running = None);
}

/// Moves out the requests that were abandoned, and those that were made, since the last time.
pub(crate) fn take() -> (Vec<u32>, Vec<Request>) {
    TABLE.with_borrow_mut(|table| {
        let mut requests = Vec::with_capacity(table.unsent.len());
        for request in table.unsent.drain(..).flatten() {
            if let Entry::Open { unsent_at, .. } = &mut table.entries[request.id as usize] {
                *unsent_at = None;
            }
            requests.push(request);
        }
        (mem::take(&mut table.abandoned), requests)
    })
}

pub(crate) fn complete(id: u32, answer: Answer) {
    let waker = TABLE.with_borrow_mut(|table| match table.entries.get(id as usize) {
        Some(Entry::Open { unsent_at: None, .. }) => table.close(id, Entry::Settled(Some(answer)), false),
        _ => None,
    });
    if let Some(waker) = waker {
        waker.wake();
    }
}

/// Settles the open requests of a call that is over, so that nothing waits for them for ever. The host
/// has already forgotten those of a call that it cancelled.
pub(crate) fn orphan(slot: usize, tell_host: bool) {
    let wakers = TABLE.with_borrow_mut(|table| {
        let (mut wakers, mut id) = (Vec::new(), 0);
        table.calls[slot].generation += 1;
        while table.calls[slot].open > 0 {
            if let Entry::Open { slot: owner, unsent_at, .. } = table.entries[id]
                && owner == slot
            {
                // The host does not run it, but must know that the transaction lacks it.
                let statement =
                    unsent_at.and_then(|at| table.unsent[at].take_if(|it| tell_host && is_statement(it)));
                wakers.extend(table.close(id as u32, Entry::Settled(None), tell_host));
                table.unsent.push(statement);
            }
            id += 1;
        }
        wakers
    });
    wakers.into_iter().for_each(Waker::wake);
}

fn is_statement(request: &Request) -> bool {
    matches!(request.operation, Operation::SqlExecute(_) | Operation::SqlQuery(_))
}

/// Asks when first polled, and abandons the request when dropped. `read` gets `None` for [`CALL_IS_OVER`].
pub(crate) fn ask<T>(operation: Operation, read: fn(Option<Answer>) -> T) -> impl Future<Output = T> {
    ask_as(None, operation, read)
}

/// Without an owner, it belongs to the call that first polls it.
pub(crate) fn ask_as<T>(
    owner: Option<Owner>,
    operation: Operation,
    read: fn(Option<Answer>) -> T,
) -> impl Future<Output = T> {
    let mut asking = Asking::New(operation, owner);
    poll_fn(move |context| asking.poll(context).map(read))
}

enum Asking {
    New(Operation, Option<Owner>),
    Waiting(u32),
    Done,
}

impl Asking {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Answer>> {
        let mut waker = context.waker().clone();
        let id = match self {
            Self::New(operation, owner) => {
                let operation = mem::replace(operation, Operation::Sleep(0));
                let id = TABLE.with_borrow_mut(|table| table.add(operation, *owner, waker));
                *self = id.map_or(Self::Done, Self::Waiting);
                return id.map_or(Poll::Ready(None), |_| Poll::Pending);
            }
            Self::Waiting(id) => *id,
            Self::Done => panic!("a request was polled after its answer"),
        };
        let polled = TABLE.with_borrow_mut(|table| match &mut table.entries[id as usize] {
            Entry::Open { waker: stored, .. } => {
                mem::swap(stored, &mut waker);
                Poll::Pending
            }
            Entry::Settled(answer) => Poll::Ready(answer.take()),
            Entry::Free => unreachable!("an entry is freed only with its future"),
        });
        if polled.is_ready() {
            *self = Self::Done;
        }
        polled
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        if let Self::Waiting(id) = *self {
            // A future in another thread-local may outlive the table.
            _ = TABLE.try_with(|table| {
                let mut table = table.borrow_mut();
                table.free.push(id);
                table.close(id, Entry::Free, true)
            });
        }
    }
}

//! What async handlers have asked of the host, from the first poll until the answer is taken.

use std::{
    cell::RefCell,
    future::poll_fn,
    mem,
    task::{Context, Poll, Waker},
};

pub(crate) use crate::bindings::stepped::{Answer, Operation, Request};

/// Why a request has no answer. Another call can await it only through a shared future.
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
    /// The id and the slot of the call whose code runs.
    running: Option<(u32, usize)>,
    /// Requests that are unsent or unanswered, by the slot of their call.
    open: Vec<u32>,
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
            open: Vec::new(),
        }
    }

    fn add(&mut self, operation: Operation, waker: Waker) -> u32 {
        let (call, slot) =
            self.running.expect("only an async handler, or `testing::run`, can await a request");
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(Entry::Free);
            self.entries.len() as u32 - 1
        });
        self.entries[id as usize] = Entry::Open { slot, unsent_at: Some(self.unsent.len()), waker };
        self.unsent.push(Some(Request { id, call, operation }));
        self.open[slot] += 1;
        id
    }

    /// Returns the waker, which is foreign code and must not run while the table is borrowed.
    fn close(&mut self, id: u32, next: Entry, tell_host: bool) -> Option<Waker> {
        let Entry::Open { slot, unsent_at, waker } = mem::replace(&mut self.entries[id as usize], next)
        else {
            return None;
        };
        self.open[slot] -= 1;
        match unsent_at {
            Some(index) => self.unsent[index] = None,
            None if tell_host => self.abandoned.push(id),
            None => {}
        }
        Some(waker)
    }
}

/// Requests belong to this call until [`leave`]. `slot` is small, and no other live call has it.
pub(crate) fn enter(call: u32, slot: usize) {
    TABLE.with_borrow_mut(|table| {
        table.running = Some((call, slot));
        if table.open.len() <= slot {
            table.open.resize(slot + 1, 0);
        }
    });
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
        while table.open[slot] > 0 {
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
    let mut asking = Asking::New(operation);
    poll_fn(move |context| asking.poll(context).map(read))
}

enum Asking {
    New(Operation),
    Waiting(u32),
    Done,
}

impl Asking {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Answer>> {
        let mut waker = context.waker().clone();
        let id = match self {
            Self::New(operation) => {
                let operation = mem::replace(operation, Operation::Sleep(0));
                *self = Self::Waiting(TABLE.with_borrow_mut(|table| table.add(operation, waker)));
                return Poll::Pending;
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

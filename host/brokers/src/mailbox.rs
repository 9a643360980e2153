//! How a source whose work is done by tasks speaks to its driver.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::SourceEvent;

pub struct Mailbox {
    wake: Arc<Notify>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Tasks post a few a second, and the driver empties it whenever it is woken.
    events: VecDeque<SourceEvent>,
    problems: BTreeMap<String, String>,
}

impl Mailbox {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { wake, state: Mutex::default() }
    }

    pub fn post(&self, event: SourceEvent) {
        self.state.lock().events.push_back(event);
        self.wake();
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn next(&self) -> Option<SourceEvent> {
        self.state.lock().events.pop_front()
    }

    /// Says what is wrong with `subject`, or that nothing is. The driver hears of one problem at a time.
    pub fn set_problem(&self, subject: &str, problem: Option<String>) {
        let state = &mut *self.state.lock();
        let before = state.problems.values().next().cloned();
        match problem {
            Some(problem) => state.problems.insert(subject.to_owned(), problem),
            None => state.problems.remove(subject),
        };
        let current = state.problems.values().next();
        if current != before.as_ref() {
            state.events.push_back(SourceEvent::Problem(current.cloned()));
            self.wake();
        }
    }
}

//! Runs a future on the fakes. The clock jumps to the next answer whenever the future waits.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use super::{
    clock::{sleep, slept},
    http, kv, sql,
};
use crate::requests::{self, Answer, Operation};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Due {
    at: Duration,
    request: u32,
    answer: Answer,
}

/// Runs an async handler, or any other future, to its end. No real time passes: see [`slept`].
///
/// ```
/// use std::time::Duration;
///
/// use weir_sdk::{http, testing, timeout};
///
/// testing::http::set_latency(|_| Duration::from_secs(60));
/// let response = timeout(Duration::from_secs(2), http::get("https://shop.example/").send_async());
/// assert!(testing::run(response).is_err());
/// assert_eq!(testing::slept(), Duration::from_secs(2));
/// ```
///
/// # Panics
///
/// If the future waits for something that can never come.
pub fn run<F: Future>(future: F) -> F::Output {
    let woken = Arc::new(Woken(AtomicBool::new(false)));
    let (mut future, waker) = (pin!(future), Waker::from(woken.clone()));
    let (mut pending, mut last_statement) = (Vec::<Due>::new(), Duration::ZERO);
    requests::begin(0, 0, &[]);
    loop {
        requests::enter(0);
        let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
        requests::leave();
        if let Poll::Ready(output) = polled {
            requests::orphan(0, false);
            return output;
        }
        if woken.0.swap(false, Relaxed) {
            continue;
        }
        let (abandoned, made) = requests::take();
        pending.retain(|due| !abandoned.contains(&due.request));
        for request in made {
            let (at, answer) = perform(request.operation, &mut last_statement);
            pending.push(Due { at, request: request.id, answer });
        }
        let next = pending.iter().map(|due| due.at).min().expect("the future waits, and nothing can wake it");
        sleep(next.saturating_sub(slept()));
        for due in pending.extract_if(.., |due| due.at <= slept()) {
            requests::complete(due.request, due.answer);
        }
    }
}

/// The answer, and when it comes. Statements run one after another.
fn perform(operation: Operation, last_statement: &mut Duration) -> (Duration, Answer) {
    let now = slept();
    let mut in_turn = |answer| {
        *last_statement = now.max(*last_statement).saturating_add(sql::latency());
        (*last_statement, answer)
    };
    match operation {
        Operation::Sleep(nanoseconds) => {
            (now.saturating_add(Duration::from_nanos(nanoseconds)), Answer::Slept)
        }
        Operation::HttpSend(request) => {
            let (latency, result) = http::exchange(&request);
            (now.saturating_add(latency), Answer::Http(result))
        }
        Operation::SqlExecute(it) => in_turn(Answer::SqlChanged(sql::changed(&it.text, &it.params))),
        Operation::SqlQuery(it) => in_turn(Answer::SqlRows(sql::selected(&it.text, &it.params))),
        Operation::KvGet(key) => (now, Answer::KvValue(kv::get(&key))),
        Operation::KvSet(it) => (now, Answer::KvWritten(kv::set(&it.key, &it.value, it.ttl_ms))),
        Operation::KvDelete(key) => (now, Answer::KvWritten(kv::delete(&key))),
    }
}

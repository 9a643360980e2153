use std::{
    cell::{Cell, LazyCell, RefCell},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
    lock::Mutex,
};

use super::{Batch, Executor};
use crate::{
    Message, Outcome,
    bindings::stepped::{Answer, Call, Completion, Input, Operation, Output},
    kv, sleep_async, sql, timeout,
};

const SECOND: Duration = Duration::from_secs(1);
static LOCK: Mutex<()> = Mutex::new(());

type NewCall = (u32, &'static str);
type Lookup = Shared<LocalBoxFuture<'static, Result<Option<Vec<u8>>, kv::Error>>>;

thread_local! {
    static ENTERED: RefCell<Vec<u32>> = RefCell::default();
    static LENT: Cell<Option<sql::Transaction>> = Cell::default();
    static LOOKUP: LazyCell<Lookup> = LazyCell::new(|| kv::get_async("shared").boxed_local().shared());
}

async fn act(message: &Message) -> Outcome {
    match message.payload() {
        b"sleep" => sleep_async(SECOND).await,
        b"give-up" => _ = timeout(SECOND, kv::get_async("slow")).await,
        b"drop-at-once" => _ = kv::delete_async("kept").now_or_never(),
        b"leave-statement" => {
            _ = Box::leak(Box::new(sql::transaction(message).execute("DELETE", &[]).boxed_local()))
                .now_or_never()
        }
        b"lend" => {
            LENT.set(Some(sql::transaction(message)));
            sleep_async(SECOND).await;
        }
        b"copy" => _ = sql::transaction(&message.clone()),
        b"borrow" => {
            if let Err(error) = LENT.get().unwrap().execute("DELETE", &[]).await {
                return error.outcome();
            }
        }
        b"lock" => {
            let _guard = LOCK.lock().await;
            sleep_async(SECOND).await;
        }
        b"share" => {
            if let Err(error) = LOOKUP.with(|lookup| Lookup::clone(lookup)).await {
                return error.outcome();
            }
        }
        b"reject-later" => {
            let outcome = Outcome::reject("early");
            sleep_async(SECOND).await;
            return outcome;
        }
        _ => {}
    }
    Outcome::done()
}

/// Takes the cancelled calls, the sleeps that are over, and the new calls with their payloads.
fn stepper() -> impl FnMut(&[u32], &[u32], &[NewCall]) -> Output {
    let start = |mut batch: Batch| async move {
        if batch.messages[0].payload() != b"too-few" {
            batch.outcomes.push(act(&batch.messages[0]).await);
        }
        batch
    };
    let mut executor = Executor::new(start, |call| ENTERED.with_borrow_mut(|calls| calls.push(call)));
    move |cancelled, slept, calls| {
        let packed = |payload: &str| {
            let length = (payload.len() as u32).to_le_bytes();
            [&[0; 50][..], &length, payload.as_bytes(), &[0; 4]].concat()
        };
        executor.step(Input {
            cancelled: cancelled.into(),
            completions: slept.iter().map(|&request| Completion { request, answer: Answer::Slept }).collect(),
            calls: calls.iter().map(|&(id, _)| Call { id, messages: 1 }).collect(),
            messages: calls.iter().flat_map(|(_, payload)| packed(payload)).collect(),
        })
    }
}

#[test]
fn calls_end_as_their_answers_come_and_each_is_entered_before_it_runs() {
    let mut step = stepper();
    let first = step(&[], &[], &[(7, "sleep"), (8, "nothing"), (9, "sleep")]);
    assert_eq!(Vec::from_iter(first.requests.iter().map(|request| request.call)), [7, 9]);
    assert_eq!((first.ended, first.outcomes), (vec![8], vec![Outcome::done()]));
    assert_eq!(step(&[], &[first.requests[1].id, first.requests[0].id], &[]).ended, [9, 7]);
    assert_eq!(ENTERED.take(), [7, 8, 9, 9, 7]);
}

#[test]
fn a_dropped_future_abandons_its_request_or_never_makes_it() {
    let mut step = stepper();
    let first = step(&[], &[], &[(1, "drop-at-once"), (2, "give-up")]);
    let [get, sleep] = &first.requests[..] else { panic!("{:?}", first.requests) };
    assert!(matches!(get.operation, Operation::KvGet(_)) && first.abandoned.is_empty());
    let second = step(&[], &[sleep.id], &[]);
    assert_eq!((second.abandoned, second.ended), (vec![get.id], vec![2]));
}

#[test]
fn the_host_hears_of_a_statement_that_outlives_its_call() {
    let output = stepper()(&[], &[], &[(1, "leave-statement")]);
    assert_eq!(output.ended, [1]);
    assert!(
        matches!(&output.requests[..], [it] if it.call == 1 && matches!(it.operation, Operation::SqlExecute(_)))
    );
}

#[test]
fn a_cancelled_call_passes_its_lock_on_and_its_id_can_be_used_again() {
    let mut step = stepper();
    assert_eq!(step(&[], &[], &[(1, "lock"), (2, "lock")]).requests.len(), 1);
    let second = step(&[1], &[], &[(1, "nothing")]);
    assert_eq!((second.abandoned, second.ended, second.requests[0].call), (vec![], vec![1], 2));
    assert_eq!(step(&[], &[second.requests[0].id], &[]).ended, [2]);
}

#[test]
fn a_shared_request_fails_when_the_call_that_made_it_is_over() {
    let mut step = stepper();
    assert_eq!(step(&[], &[], &[(1, "share"), (2, "share")]).requests.len(), 1);
    let second = step(&[1], &[], &[]);
    assert_eq!(second.ended, [2]);
    assert_eq!(second.outcomes, [Outcome::unavailable("the call that made this request is over")]);
}

#[test]
fn a_statement_is_its_messages_whoever_polls_it_and_never_a_later_calls() {
    let mut step = stepper();
    let first = step(&[], &[], &[(1, "lend"), (2, "borrow")]);
    assert_eq!(Vec::from_iter(first.requests.iter().map(|request| request.call)), [1, 1]);
    assert_eq!(step(&[1], &[], &[]).ended, [2]);
    let later = step(&[], &[], &[(2, "sleep"), (1, "sleep"), (3, "borrow")]);
    assert_eq!((later.requests.len(), later.ended), (2, vec![3]));
    assert_eq!(later.outcomes, [Outcome::unavailable("the call that made this request is over")]);
}

#[test]
#[should_panic = "not a copy"]
fn a_copy_of_a_message_has_no_transaction() {
    stepper()(&[], &[], &[(1, "copy")]);
}

#[test]
fn a_reason_keeps_its_place_while_other_calls_end() {
    let mut step = stepper();
    let first = step(&[], &[], &[(1, "reject-later"), (2, "nothing")]);
    let outcomes = step(&[], &[first.requests[0].id], &[]).outcomes;
    assert!(matches!(&outcomes[..], [Outcome::Reject(why)] if why.starts_with("early\u{1f}@tests.rs:")));
}

#[test]
#[should_panic = "gave 0 outcomes for 1 messages"]
fn too_few_outcomes_are_a_panic() {
    stepper()(&[], &[], &[(1, "too-few")]);
}

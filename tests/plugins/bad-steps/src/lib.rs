//! Steps without an SDK, and breaks the rule that the payload names. It takes one call at a time.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use exports::weir::worker::stepped::{self, Answer, Input, Operation, Output, Request, Statement};

wit_bindgen::generate!({ path: "../../../wit", world: "stepped-handler" });

const CREDIT: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";
const UNKNOWN: u32 = u32::MAX;

static CALL: AtomicU32 = AtomicU32::new(0);

struct Plugin;

impl Guest for Plugin {
    fn init(_: String) -> Result<(), String> {
        Ok(())
    }

    fn handle(_: Vec<Message>) -> Vec<Outcome> {
        unreachable!("it is async")
    }
}

impl stepped::Guest for Plugin {
    fn is_async() -> bool {
        true
    }

    fn step(input: Input) -> Output {
        let call = input.calls.first().map_or(CALL.load(Relaxed), |call| call.id);
        CALL.store(call, Relaxed);
        let request = |id, operation| Request { id, call, operation };
        let statement = |id, text: &str| {
            request(id, Operation::SqlExecute(Statement { text: text.to_owned(), params: Vec::new() }))
        };
        let asking = |requests| Output { abandoned: vec![], requests, ended: vec![], outcomes: vec![] };
        let ending =
            |ended, count| Output { ended, outcomes: vec![Outcome::Done(vec![]); count], ..asking(vec![]) };
        if let Some(completion) = input.completions.first() {
            return match completion.answer {
                Answer::Slept => ending(vec![call], 1),
                // Gives up the second statement, and is done a little later.
                _ => Output { abandoned: vec![2], ..asking(vec![request(3, Operation::Sleep(1_000_000))]) },
            };
        }
        let says = |name: &str| input.messages.windows(name.len()).any(|bytes| bytes == name.as_bytes());
        match () {
            () if input.calls.is_empty() => asking(vec![]),
            () if says("end-unknown") => ending(vec![UNKNOWN], 1),
            () if says("end-twice") => ending(vec![call, call], 2),
            () if says("too-many") => ending(vec![call], 2),
            () if says("same-id") => asking(vec![request(1, Operation::Sleep(1)); 2]),
            () if says("flood") => {
                asking((0..20_000).map(|id| request(id, Operation::Sleep(u64::MAX))).collect())
            }
            () if says("strays") => {
                weir::worker::calls::enter(UNKNOWN);
                let stray = Request { call: UNKNOWN, ..request(1, Operation::Sleep(0)) };
                Output { abandoned: vec![UNKNOWN], ..asking(vec![stray, request(1, Operation::Sleep(0))]) }
            }
            () if says("abandon-statement") => {
                asking(vec![statement(1, CREDIT), statement(2, "SELECT pg_sleep(60)")])
            }
            () if says("leave-statement") => {
                Output { requests: vec![statement(1, CREDIT)], ..ending(vec![call], 1) }
            }
            () => ending(vec![call], 1),
        }
    }
}

export!(Plugin);

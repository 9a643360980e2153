//! Does the wrong that each payload names, and is done with any other. `settings.init` names one for `init`.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use serde::Deserialize;
use weir_sdk::{Message, Outcome, Publish, log};

/// The topic that tests grant when they want publishing to succeed.
const OUT: &str = "out";

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
struct Settings {
    #[serde(default, rename = "init", deserialize_with = "act_in_init")]
    _init: (),
}

fn act_in_init<'de, D: serde::Deserializer<'de>>(setting: D) -> Result<(), D::Error> {
    act(String::deserialize(setting)?.as_bytes());
    Ok(())
}

fn handle(_: &Settings, batch: &[Message]) -> Vec<Outcome> {
    CALLS.fetch_add(1, Ordering::Relaxed);
    let answer = |message: &Message| match message.payload() {
        b"too-few" => None,
        b"describe" => Some(Outcome::reject(format_args!("{} {message:?}", message.id))),
        payload => Some(act(payload)),
    };
    batch.iter().filter_map(answer).collect()
}

fn act(wrong: &[u8]) -> Outcome {
    match wrong {
        b"loop" => loop {
            black_box(());
        },
        b"compute" => (0..20_000_000_u32).for_each(|step| _ = black_box(step)),
        b"sleep" => weir_sdk::sleep(Duration::from_secs(365 * 24 * 3600)),
        b"recurse" => _ = black_box(recurse(0)),
        b"leak" => loop {
            leak_a_mebibyte();
        },
        b"leak-slowly" => leak_a_mebibyte(),
        b"flood-log" => {
            let line = format!("flood \x1b[2J\nforged {}", "x".repeat(2000));
            (0..20_000).for_each(|_| log::warn(&line));
        }
        b"panic" => panic!("asked to panic"),
        b"publish" => return Outcome::publish(Publish::new(OUT, "payload").header("name", "value")),
        b"publish-forbidden" => return Outcome::publish(Publish::new("forbidden", "payload")),
        b"publish-many" => return Outcome::Done(vec![Publish::new(OUT, ""); 1001]),
        b"publish-huge" => return Outcome::publish(Publish::new(OUT, vec![0; 17 << 20])),
        b"retry" => return Outcome::retry("asked to retry"),
        b"unavailable" => return Outcome::unavailable("asked to be unavailable"),
        b"reject" => return Outcome::reject("asked to reject"),
        b"long-reason" => return Outcome::reject("€".repeat(100_000)),
        b"count-calls" => return Outcome::reject(CALLS.load(Ordering::Relaxed)),
        _ => {}
    }
    Outcome::done()
}

fn leak_a_mebibyte() {
    black_box(vec![1_u8; 1 << 20].leak());
}

/// Called through a pointer, so that the compiler cannot turn it into a loop.
fn recurse(depth: u64) -> u64 {
    black_box(recurse as fn(u64) -> u64)(depth + 1) + 1
}

weir_sdk::bulk_handler!(handle, settings = Settings);

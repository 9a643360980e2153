//! Waits a while, and then does the wrong that the payload names. With any other payload it is done.
//!
//! The wait is `settings.ms`, or the message's header `ms`. With `settings.url`, it then posts the payload.
//! A payload that ends in `-at-once` does its wrong before all that.

use std::{
    future::{pending, poll_fn},
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use futures::future::join_all;
use weir_sdk::{Message, Outcome, http, kv, log, sleep_async};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(serde::Deserialize)]
struct Settings {
    #[serde(default)]
    ms: u64,
    url: Option<String>,
}

async fn handle(settings: &Settings, batch: &[Message]) -> Vec<Outcome> {
    CALLS.fetch_add(1, Relaxed);
    let mut outcomes = Vec::new();
    for message in batch.iter().filter(|message| message.payload() != b"too-few") {
        outcomes.push(wait_and_act(settings, message).await);
    }
    outcomes
}

async fn wait_and_act(settings: &Settings, message: &Message) -> Outcome {
    if let Some(wrong) = message.payload().strip_suffix(b"-at-once") {
        return act(wrong).await;
    }
    let own_ms = message.header("ms").and_then(|ms| str::from_utf8(ms).ok()?.parse().ok());
    sleep_async(Duration::from_millis(own_ms.unwrap_or(settings.ms))).await;
    if let Some(url) = &settings.url {
        let request = http::post(url).header("idempotency-key", message.id.to_string());
        let request = request.header("attempt", message.attempt.to_string()).body(message.payload());
        let outcome = request.send_async().await.map_or_else(|error| error.outcome(), |it| it.outcome());
        if outcome != Outcome::done() {
            return outcome;
        }
    }
    act(message.payload()).await
}

async fn act(wrong: &[u8]) -> Outcome {
    match wrong {
        b"panic" => panic!("asked to panic"),
        b"loop" => loop {
            black_box(());
        },
        b"wake-itself" => {
            poll_fn(|context| {
                context.waker().wake_by_ref();
                Poll::<()>::Pending
            })
            .await;
        }
        b"leak" => loop {
            leak_a_mebibyte();
        },
        b"leak-between-waits" => loop {
            leak_a_mebibyte();
            sleep_async(Duration::from_millis(1)).await;
        },
        b"leak-slowly" => leak_a_mebibyte(),
        b"sleep" => sleep_async(YEAR).await,
        b"never-end" => pending().await,
        b"block" => weir_sdk::sleep(YEAR),
        b"block-briefly" => weir_sdk::sleep(Duration::from_millis(50)),
        b"flood-requests" => _ = join_all((0..20_000).map(|_| kv::get_async("key"))).await,
        b"flood-sleeps" => _ = join_all((0..20_000).map(|_| sleep_async(YEAR))).await,
        b"ask-for-ever" => loop {
            _ = kv::get_async("key").await;
        },
        b"speak" => log::info("spoken after the wait"),
        b"retry" => return Outcome::retry("asked to retry"),
        b"reject" => return Outcome::reject("asked to reject"),
        b"count-calls" => return Outcome::reject(CALLS.load(Relaxed)),
        _ => {}
    }
    Outcome::done()
}

fn leak_a_mebibyte() {
    black_box(vec![1_u8; 1 << 20].leak());
}

weir_sdk::async_bulk_handler!(handle, settings = Settings);

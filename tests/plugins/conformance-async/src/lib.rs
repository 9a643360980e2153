//! The shared cases in an async handler, and those that only such a handler has.

#[path = "../../conformance/src/cases.rs"]
mod cases;
mod waits;

use std::{
    cell::Cell,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all, try_join_all},
    join,
    lock::Mutex,
    try_join,
};
use serde_json::json;
use weir_sdk::{Message, Outcome, http, kv, sleep_async, sql, timeout};

use crate::cases::{Settings, lossy};

static MET: AtomicU32 = AtomicU32::new(0);
static TURNS: Mutex<u32> = Mutex::new(0);

thread_local! {
    static QUEUED: Cell<Option<LocalBoxFuture<'static, ()>>> = Cell::default();
}

async fn handle(settings: &Settings, batch: &[Message]) -> Vec<Outcome> {
    join_all(batch.iter().map(|message| act(settings, message, batch.len()))).await
}

async fn act(settings: &Settings, message: &Message, batch: usize) -> Outcome {
    let post = async |body: &str| {
        lossy(&http::post(&settings.url).body(body).send_async().await.expect("a response").body)
    };
    let text = || lossy(message.payload());
    let value = match message.header("do").unwrap_or_default() {
        b"post-both" => {
            let both = join!(post("first"), post("second"));
            json!(both)
        }
        b"give-up" => {
            let limit = Duration::from_millis(message.json().expect("milliseconds"));
            timeout(limit, post("hold")).await.expect_err("no response");
            json!(post("after").await)
        }
        b"meet" => {
            MET.fetch_add(1, Relaxed);
            json!([post(&text()).await, MET.load(Relaxed)])
        }
        b"take-turns" => {
            let mut turns = TURNS.lock().await;
            let before = *turns;
            sleep_async(Duration::from_millis(1)).await;
            *turns = before + 1;
            json!(*turns)
        }
        b"sql-at-once" => {
            let changed =
                try_join_all(text().lines().map(|line| sql::transaction(message).execute(line, &[]))).await;
            json!(changed.expect("the writes"))
        }
        b"sql-queued" => {
            let (transaction, statement) = (sql::transaction(message), text());
            let (job, changed) = async move { transaction.execute(&statement, &[]).await }.remote_handle();
            if let Some(first) = QUEUED.take() {
                join!(first, job);
            } else {
                QUEUED.set(Some(job.boxed_local()));
            }
            json!(changed.await.expect("the write"))
        }
        b"kv-at-once" => {
            try_join!(kv::set_async("a", b"1", None), kv::set_async("b", b"2", None)).expect("the writes");
            let values = try_join_all(["a", "b", "c"].map(kv::get_async)).await.expect("the reads");
            values.iter().map(|value| value.as_deref().map(lossy)).collect()
        }
        _ => return cases::act(settings, message, batch).await,
    };
    settings.answer(message, value)
}

weir_sdk::async_bulk_handler!(handle, settings = Settings);

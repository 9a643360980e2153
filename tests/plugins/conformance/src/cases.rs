//! Does what each message's header `do` names. The plain and the async handler share these cases, and
//! each gives them its own way to wait.

use std::time::Duration;

use serde_json::{Value, json};
use weir_sdk::{Failure, Message, Outcome, Publish, http, kv, log, metrics, sql};

use crate::waits::{delete, execute, get, query, send, set};

const DELAY: Duration = Duration::from_millis(1500);
const INSERT: &str = "INSERT INTO typed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";

#[derive(serde::Deserialize)]
pub struct Settings {
    answers: String,
    #[serde(default)]
    pub url: String,
}

impl Settings {
    pub fn answer(&self, message: &Message, value: Value) -> Outcome {
        Outcome::publish(Publish::new(&self.answers, value.to_string()).key(message.key.clone()))
    }
}

pub async fn act(settings: &Settings, message: &Message, batch: usize) -> Outcome {
    let answer = |value| settings.answer(message, value);
    let request = || {
        http::post(&settings.url).header("idempotency-key", message.id.to_string()).body(message.payload())
    };
    let post = || send(request());
    let text = lossy(message.payload());
    match message.header("do").unwrap_or(b"post") {
        b"echo" => {
            let Message { key, payload, headers, .. } = message.clone();
            Outcome::publish(Publish { topic: settings.answers.clone(), key, payload, headers })
        }
        b"rewrite-json" => answer(message.json().expect("JSON")),
        b"describe" => answer(json!({
            "id": message.id.to_string(),
            "topic": message.topic,
            "partition": message.position.map(|position| position.partition),
            "offset": message.position.map(|position| position.offset),
            "timestamp_ms": message.timestamp_ms,
            "attempt": message.attempt,
            "priority": (["critical", "important", "normal", "background"][message.priority as usize]),
            "batch": batch,
        })),
        b"retry" => Outcome::retry(text).after(DELAY),
        b"unavailable" => Outcome::unavailable(text).after(DELAY),
        b"reject" => Outcome::reject(text),
        b"throw" => panic!("{text}"),
        b"speak" => {
            log::info(format_args!("info {text}"));
            log::warn(format_args!("warn {text}"));
            metrics::add("conformance_calls", 2, &[("kind", "spoken")]);
            metrics::observe("conformance_size", 0.25, &[]);
            Outcome::done()
        }
        b"post" | b"client-or-throw" => {
            post().await.map_or_else(|error| error.outcome(), |response| response.outcome())
        }
        // This one blocks, in the async handler too.
        b"standard-client" => match request().send() {
            Ok(reply) => {
                answer(json!([reply.status, reply.header("x-answer").map(lossy), lossy(&reply.body)]))
            }
            Err(error) => error.outcome(),
        },
        b"get-manually" => {
            answer(json!(send(http::get(&settings.url).manual_redirects()).await.expect("a response").status))
        }
        b"post-then-retry" => {
            _ = post().await;
            Outcome::retry("my own choice")
        }
        b"post-then-throw" => {
            _ = post().await;
            panic!("after the request")
        }
        b"json" => {
            let echoed: Value =
                serde_json::from_slice(&post().await.expect("a response").body).expect("JSON");
            answer(json!([message.json::<Value>().expect("JSON"), echoed]))
        }
        b"sql-json" => {
            let id: u64 = message.json().expect("an id");
            answer(json!(
                execute(message, "INSERT INTO ids VALUES ($1)", &[id.into()]).await.expect("the write")
            ))
        }
        b"report" => {
            // As a runtime does that logs an uncaught exception, and marks no origin.
            for line in ["on purpose", &text, "at the rest of the stack"] {
                log::error(line);
            }
            Outcome::Retry(Failure { reason: text, after_ms: None })
        }
        b"kv" => set_and_delete(&text).await.map_or_else(|error| error.outcome(), answer),
        b"sql" => execute(message, &text, &[])
            .await
            .map_or_else(|error| error.outcome(), |rows| answer(json!(rows))),
        b"sql-then-throw" => {
            execute(message, &text, &[]).await.expect("the write");
            panic!("after the write")
        }
        b"sql-types" => write_and_copy(message).await.map_or_else(|error| error.outcome(), answer),
        other => Outcome::reject(format_args!("no case is named {}", lossy(other))),
    }
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

async fn set_and_delete(value: &str) -> Result<Value, kv::Error> {
    let read = async || get("name").await.map(|value| value.as_deref().map(lossy));
    let before = read().await?;
    set("name", value.as_bytes(), Duration::from_secs(3600)).await?;
    let between = read().await?;
    delete("name").await?;
    Ok(json!([before, between, read().await?]))
}

async fn write_and_copy(message: &Message) -> Result<Value, sql::Error> {
    let row = [
        true.into(),
        i64::MIN.into(),
        0.1.into(),
        sql::Value::Decimal("-9007199254740993.01".into()),
        "it's 🌊".into(),
        vec![0, 255].into(),
        sql::Value::Timestamp(1_700_000_000_123_000),
        sql::Value::Uuid("0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44".into()),
        sql::Value::Json(r#"{"a": 1}"#.into()),
        "2024-02-29".into(),
        sql::Value::Null,
    ];
    execute(message, INSERT, &row).await?;
    let copied = execute(message, INSERT, &query(message, "SELECT * FROM typed", &[]).await?.rows[0]).await?;
    Ok(json!([sql::granted_dialect().map(|dialect| ["postgres", "mysql"][dialect as usize]), copied]))
}

//! The configuration as a JSON Schema, for editors. A test holds its keys, choices and ranges to the parser's.
//!
//! Rules that span keys, and the ranges of durations and sizes, are left to `weir check`.

mod kinds;
mod pipeline;

use serde_json::Value;

use self::kinds::*;

/// As `weir schema` prints it and `config/weir.schema.json` keeps it.
pub fn schema_text() -> String {
    format!("{:#}\n", schema())
}

pub(super) fn schema() -> Value {
    let pipelines = map_of(pipeline::pipeline()).with("minProperties", 1);
    table([
        ("data_dir", "Holds the store, the admin tokens and compiled plugins", text().or("weir-data")),
        ("drain_timeout", "The longest that a shutdown takes", duration().or("20s")),
        ("broker", "Where the messages are", broker()),
        (
            "store",
            "What hosts share. SQLite in data_dir unless set",
            table([("url", "A postgres:// URL", secret())]),
        ),
        ("admin", "The admin API", admin()),
        ("log", "The host's log, on standard error", log()),
        ("prometheus", "A Prometheus that Weir may query", prometheus()),
        ("alerts", "A webhook that is told of trouble", alerts()),
        ("pipelines", "One table for each consumer group, by name", pipelines),
    ])
    .with("$schema", "http://json-schema.org/draft-07/schema#")
    .with("title", "Weir's configuration")
}

/// `servers` is not required of the file, since it often comes from the environment.
fn broker() -> Value {
    // Unquoted dots in a property's name make tables.
    let property = any_of([secret(), map_of(true.into())]);
    table([
        ("kind", "The kind of broker", choice(&["kafka", "rabbitmq", "rocketmq"]).or("kafka")),
        (
            "servers",
            "HOST:PORT of some brokers or name servers, or amqp:// URLs. Required, here or as WEIR_BROKER__SERVERS",
            list_of(secret()),
        ),
        ("properties", "For the broker's client", map_of(property)),
    ])
}

fn admin() -> Value {
    let tls = table([
        ("certificate", "The path of a PEM certificate", text()),
        ("key", "The path of its PEM key", text()),
        ("ca", "What commands trust, if not the system's roots", text()),
    ]);
    table([
        ("listen", "An IP address and port", text().or("127.0.0.1:9470")),
        ("token", "Lets its bearer change things. Generated into data_dir unless set", secret()),
        ("read_token", "Lets its bearer read. Generated into data_dir unless set", secret()),
        ("tls", "Serves HTTPS", tls.requiring(&["certificate", "key"])),
    ])
}

fn log() -> Value {
    table([
        (
            "level",
            "The least that is logged",
            choice(&["error", "warn", "info", "debug", "trace"]).or("info"),
        ),
        ("format", "Lines for people, or one JSON object a line", choice(&["text", "json"]).or("text")),
    ])
}

fn prometheus() -> Value {
    table([
        ("url", "Its address", secret()),
        ("broker_latency", "A query for the broker's latency, for `weir doctor`", text()),
        ("commit_failures", "A query for failed commits, for `weir doctor`", text()),
        ("broker_disk", "A query for the use of the broker's disk, for `weir doctor`", text()),
    ])
}

fn alerts() -> Value {
    let kind = choice(&["level", "sla", "retention", "breaker", "dead-letters"]);
    table([
        ("url", "Where alerts are posted", secret()),
        ("headers", "Added to each request", map_of(secret())),
        ("on", "The kinds to send. All unless set", list_of(kind)),
        ("interval", "How long an alert stays quiet, unless it gets worse", duration().or("5m")),
    ])
}

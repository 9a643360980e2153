//! Traces, read back from a real OpenTelemetry Collector.

mod export;
mod spans;

use serde_json::Value;
use weir_services::{Collector, collector::attribute};
use weir_test_support::{Config, Host, Record, Request, eventually};

/// The span that sent a message.
struct Producer {
    trace: String,
    span: String,
}

impl Producer {
    fn new() -> Self {
        Self { trace: format!("{:032x}", fastrand::u128(1..)), span: format!("{:016x}", fastrand::u64(1..)) }
    }

    fn traceparent(&self, flags: &str) -> String {
        format!("00-{}-{}-{flags}", self.trace, self.span)
    }

    fn sends(&self, record: Record) -> Record {
        record.with_header("traceparent", self.traceparent("01"))
    }
}

fn exporting_to(endpoint: &str, config: &Config, more: &[(&str, &str)]) -> Host {
    let usual = [("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint), ("OTEL_BSP_SCHEDULE_DELAY", "100")];
    Host::start_with(config, &[&usual, more].concat())
}

fn traced(collector: &Collector, config: &Config, more: &[(&str, &str)]) -> Host {
    exporting_to(&collector.endpoint("http/protobuf"), config, more)
}

/// Waits until `count` spans are `wanted`, and gives them in the order in which they began.
#[track_caller]
fn await_spans(collector: &Collector, count: usize, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut spans = Vec::new();
    eventually(&format!("the collector has {count} such spans"), || {
        spans = collector.spans().unwrap().into_iter().filter(&wanted).collect();
        spans.len() >= count
    });
    assert_eq!(spans.len(), count, "{spans:#?}");
    spans.sort_by_key(|span| times(span).0);
    spans
}

#[track_caller]
fn await_trace<const SPANS: usize>(collector: &Collector, trace: &str) -> [Value; SPANS] {
    await_spans(collector, SPANS, |span| span["traceId"] == trace).try_into().unwrap()
}

fn times(span: &Value) -> (u64, u64) {
    let time = |name| text(span, name).parse().unwrap();
    (time("startTimeUnixNano"), time("endTimeUnixNano"))
}

fn text<'a>(span: &'a Value, member: &str) -> &'a str {
    span[member].as_str().unwrap_or_default()
}

#[track_caller]
fn assert_attributes(span: &Value, expected: &[(&str, &str)]) {
    for &(key, value) in expected {
        assert_eq!(attribute(span, key).as_deref(), Some(value), "{key} of {span:#}");
    }
}

/// The `traceparent` that names this span.
fn traceparent(span: &Value) -> String {
    format!("00-{}-{}-01", text(span, "traceId"), text(span, "spanId"))
}

fn header(request: &Request, name: &str) -> Option<String> {
    request.headers.get(name).map(|value| value.to_str().unwrap().to_owned())
}

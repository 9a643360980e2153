//! Which spans a message gets, and how they hang together.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weir_services::{Collector, Postgres, collector::attribute};
use weir_test_support::{Host, Receiver, Record, Reply, Site, Switch, eventually, plugin};

use super::{
    Producer, assert_attributes, await_spans, await_trace, header, text, times, traced, traceparent,
};
use crate::{
    releasing,
    scene::{PIPELINE, Scene, numbered, sorted},
};

const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const PRODUCER: u8 = 4;
const CONSUMER: u8 = 5;

#[track_caller]
fn assert_child(child: &Value, parent: &Value) {
    assert_eq!(text(child, "parentSpanId"), text(parent, "spanId"), "{child:#} is not under {parent:#}");
}

#[track_caller]
fn assert_within(child: &Value, parent: &Value) {
    assert_child(child, parent);
    assert!(times(parent).0 <= times(child).0 && times(child).1 <= times(parent).1, "{child:#} {parent:#}");
}

fn has_failed(span: &Value) -> bool {
    span["status"]["code"] == 2
}

fn links(span: &Value) -> Vec<String> {
    sorted(span["links"].as_array().into_iter().flatten().map(traceparent))
}

#[track_caller]
fn assert_no_secret(collector: &Collector) {
    let all = json!(collector.spans().unwrap()).to_string();
    assert!(!all.contains("s3cret"), "{all}");
}

/// Reports a span as another service's SDK would.
fn report(collector: &Collector, mut span: Value, at: jiff::Timestamp) {
    span["startTimeUnixNano"] = json!(at.as_nanosecond().to_string());
    span["endTimeUnixNano"] = span["startTimeUnixNano"].clone();
    let body = json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": [span] }] }] });
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.post(format!("{}/v1/traces", collector.endpoint("http/json"))).json(&body);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { request.send().await }).unwrap().error_for_status().unwrap();
}

#[test]
fn one_trace_shows_the_producer_a_failed_attempt_the_retry_and_the_downstream_call() {
    let (collector, sender) = (Collector::start().unwrap(), Producer::new());
    let fails_once = |earlier| Reply::status(if earlier == 0 { 500 } else { 200 }).with_body("s3cret answer");
    let scene = Scene::new(1, Receiver::start(move |request| fails_once(request.earlier)));
    let produced =
        json!({ "traceId": sender.trace, "spanId": sender.span, "name": "send", "kind": PRODUCER });
    report(&collector, produced, jiff::Timestamp::now());
    scene.send([sender
        .sends(Record::keyed("s3cret key", "s3cret payload"))
        .with_header("tracestate", "shop=1")]);
    let folder = tempfile::tempdir().unwrap();
    let handler = releasing::build(folder.path(), "webhook", "1.4.0", "traced");
    let config = scene.config(json!({ "handler": handler }));
    let _host = traced(&collector, &scene.posting_to("/s3cret?token=s3cret", &config), &[]);
    scene.group.await_no_lag();

    // The downstream continues the trace from the header that it got.
    let [refused, accepted] = &scene.receiver.requests()[..] else { panic!("two requests are due") };
    let got = header(accepted, "traceparent").unwrap();
    let served = json!({
        "traceId": got[3..35], "parentSpanId": got[36..52], "spanId": Producer::new().span, "name": "POST", "kind": SERVER,
    });
    let ago = accepted.arrived.elapsed();
    report(&collector, served, jiff::Timestamp::now() - ago);

    let [produced, first, first_call, second, second_call, served] = &await_trace(&collector, &sender.trace);
    let digest = hex::encode(Sha256::digest(std::fs::read(handler).unwrap()));
    let tries = [
        (first, first_call, refused, "1", "retry", "500"),
        (second, second_call, accepted, "2", "done", "200"),
    ];
    for (process, call, request, attempt, outcome, status) in tries {
        assert_child(process, produced);
        assert_eq!(
            (text(process, "name"), &process["kind"]),
            (&*format!("process {}", scene.topic), &json!(CONSUMER))
        );
        assert_attributes(
            process,
            &[
                ("messaging.system", "kafka"),
                ("messaging.operation.type", "process"),
                ("messaging.destination.name", &scene.topic),
                ("messaging.destination.partition.id", "0"),
                ("messaging.kafka.offset", "0"),
                ("messaging.consumer.group.name", &scene.group_name),
                ("messaging.message.id", &request.idempotency_key),
                ("weir.pipeline", PIPELINE),
                ("weir.plugin.digest", &digest),
                ("weir.plugin.name", "orders"),
                ("weir.plugin.version", "1.4.0"),
                ("weir.attempt", attempt),
                ("weir.outcome", outcome),
            ],
        );
        assert_eq!(attribute(process, "weir.plugin.commit").map(|commit| commit.len()), Some(7));
        assert_within(call, process);
        assert_eq!((text(call, "name"), &call["kind"]), ("POST", &json!(CLIENT)));
        assert_attributes(call, &[("server.address", "127.0.0.1"), ("http.response.status_code", status)]);
        assert_eq!([has_failed(process), has_failed(call)], [outcome == "retry"; 2]);
        assert_eq!(header(request, "traceparent"), Some(traceparent(call)));
        assert_eq!(header(request, "tracestate").as_deref(), Some("shop=1"));
    }
    assert_child(served, second_call);
    assert_attributes(&first["resource"], &[("service.name", "weir")]);
    assert_no_secret(&collector);
}

#[test]
fn a_trace_goes_on_through_a_retry_topic_the_dead_letters_and_a_replay() {
    let (collector, sender, fixed) = (Collector::start().unwrap(), Producer::new(), Switch::default());
    let switch = fixed.clone();
    let scene =
        Scene::new(1, Receiver::start(move |_| Reply::status(if switch.is_on() { 200 } else { 500 })));
    scene.send([sender.sends(Record::new("with a producer")), Record::new("without one")]);
    let keys = json!({ "allow": { "reorder": true }, "retry": { "attempts": 1, "patience": "0s", "topics": ["1s"] } });
    let host = traced(&collector, &scene.config(keys), &[]);
    let letters = scene.await_dead_letters(2);
    fixed.turn_on();
    host.weir(&["dlq", "replay", PIPELINE, "--json"]).json_lines();

    for letter in letters {
        let (trace, parent) = if letter.text() == "with a producer" {
            assert_eq!(letter.header("traceparent"), sender.traceparent("01"));
            (sender.trace.clone(), &*sender.span)
        } else {
            assert!(letter.headers.iter().all(|(name, _)| name.starts_with(b"weir-")));
            (letter.header("weir-id").replace('-', ""), "")
        };
        let [first, _, to_retry, second, _, to_dead, replayed, call] = &await_trace(&collector, &trace);
        assert_eq!([text(first, "parentSpanId"), text(to_retry, "parentSpanId")], [parent; 2]);
        assert_attributes(to_retry, &[("messaging.destination.name", &scene.side_topic("retry.1s"))]);
        assert_child(second, to_retry);
        assert_child(to_dead, to_retry);
        assert_eq!(text(to_dead, "name"), format!("send {}", scene.side_topic("dlq")));
        assert_child(replayed, to_dead);
        assert_attributes(replayed, &[("weir.outcome", "done")]);
        assert_within(call, replayed);
    }
}

#[test]
fn statements_and_published_records_are_under_the_message_and_a_duplicate_has_neither() {
    let (collector, site) = (Collector::start().unwrap(), Site::reserve());
    let database = Postgres::start(site.dir(), site.port()).unwrap();
    database.sql("CREATE TABLE accounts AS SELECT 1::bigint AS id, 0::bigint AS balance").unwrap();
    let scene = Scene::new(1, Receiver::accepting());
    let (receipts, sender, twin) = (scene.kafka.topic("receipts", 1), Producer::new(), Producer::new());
    let payment = Record::keyed("1", r#"{"id": "s3cret", "account": 1, "amount": 4111111111111111}"#);
    scene.send([sender.sends(payment.clone()), twin.sends(payment)]);
    let keys = json!({
        "handler": plugin("payments"),
        "settings": { "dialect": "postgres", "receipts": receipts },
        "allow": { "sql": database.url(), "publish": [receipts] },
        "idempotency": { "id": "json:/id" },
    });
    let _host = traced(&collector, &scene.config(keys), &[]);
    scene.group.await_no_lag();

    let [process, update, send] = &await_trace(&collector, &sender.trace);
    assert_within(update, process);
    let statement = "UPDATE accounts SET balance = balance + $1 WHERE id = $2";
    assert_eq!((text(update, "name"), &update["kind"]), ("UPDATE", &json!(CLIENT)));
    assert_attributes(update, &[("db.system.name", "postgresql"), ("db.query.text", statement)]);
    assert_within(send, process);
    assert_eq!((text(send, "name"), &send["kind"]), (&*format!("send {receipts}"), &json!(PRODUCER)));
    assert_eq!(scene.kafka.read(&receipts)[0].header("traceparent"), traceparent(send));

    let [duplicate] = &await_trace(&collector, &twin.trace);
    assert_attributes(duplicate, &[("weir.outcome", "duplicate")]);
    assert!(![process, update, send, duplicate].into_iter().any(has_failed));
    assert_no_secret(&collector);
    assert!(!json!([process, update, send]).to_string().contains("4111111111111111"));
}

#[test]
fn a_batch_is_linked_with_its_sampled_messages_and_holds_their_one_request() {
    let collector = Collector::start().unwrap();
    let items = json!({ "items": ([201, 400, 201].map(|status| json!({ "index": { "status": status } }))) });
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().with_body(items.to_string())));
    let senders = [Producer::new(), Producer::new(), Producer::new()];
    scene.send(senders.iter().zip(["01", "01", "00"]).map(|(sender, flags)| {
        Record::keyed(&*sender.span, "{}").with_header("traceparent", sender.traceparent(flags))
    }));
    let keys = json!({
        "handler": plugin("search-index"),
        "settings": { "index": "products" },
        "batch": { "max": 3, "linger": "5s" },
    });
    let _host = traced(&collector, &scene.config(keys), &[]);

    let is_batch = |span: &Value| attribute(span, "messaging.batch.message_count").is_some();
    let [batch, call] = &await_trace(&collector, text(&await_spans(&collector, 1, is_batch)[0], "traceId"));
    assert_attributes(batch, &[("messaging.batch.message_count", "3"), ("weir.batch.failed_count", "1")]);
    assert_eq!(links(batch), sorted(senders[..2].iter().map(|sender| sender.traceparent("01"))));
    assert_within(call, batch);
    assert_eq!(header(&scene.receiver.requests()[0], "traceparent"), Some(traceparent(call)));

    let [done] = &await_trace(&collector, &senders[0].trace);
    let [rejected, _dead_letter] = &await_trace(&collector, &senders[1].trace);
    for (process, sender, outcome) in [(done, &senders[0], "done"), (rejected, &senders[1], "reject")] {
        assert_eq!(
            (text(process, "parentSpanId"), links(process)),
            (&*sender.span, vec![traceparent(batch)])
        );
        assert_attributes(process, &[("weir.outcome", outcome)]);
    }
    assert!(collector.spans().unwrap().iter().all(|span| span["traceId"] != *senders[2].trace));
}

#[test]
fn a_producers_decision_is_obeyed_and_other_messages_are_sampled_by_the_ratio() {
    let (collector, scene) = (Collector::start().unwrap(), Scene::new(1, Receiver::accepting()));
    let clean = scene.kafka.topic("clean", 1);
    let order = |n: usize| {
        let order = json!({ "id": "1", "customer": "c", "amount": 1, "currency": "eur", "items": [] });
        Record::keyed(n.to_string(), order.to_string())
    };
    let senders: Vec<_> = (0..200).map(|_| Producer::new()).collect();
    let flags = |n: usize| if n.is_multiple_of(2) { "01" } else { "00" };
    scene.send((200..2200).map(order));
    scene.send((0..200).map(|n| order(n).with_header("traceparent", senders[n].traceparent(flags(n)))));
    let keys = json!({ "handler": plugin("validate"), "settings": { "publish": clean }, "allow": { "publish": [clean] } });
    let sampler = [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.1")];
    let mut host = traced(&collector, &scene.config(keys), &sampler);
    scene.group.await_no_lag();
    host.stop();

    let (mut recorded, mut roots) = (BTreeSet::new(), 0);
    for record in scene.kafka.read(&clean).into_iter().filter(|record| !record.headers.is_empty()) {
        let n: usize = str::from_utf8(record.key.as_ref().unwrap()).unwrap().parse().unwrap();
        let got = record.header("traceparent");
        match senders.get(n) {
            Some(sender) if flags(n) == "00" => assert_eq!(got, sender.traceparent("00")),
            Some(sender) => assert_eq!(got[3..35], sender.trace),
            None => roots += 1,
        }
        recorded.extend(got.ends_with("01").then_some(got));
    }
    // 200, give or take six standard deviations.
    assert!((120..280).contains(&roots), "{roots} of 2000 were sampled");
    assert_eq!(recorded.len(), roots + 100);
    let sends = await_spans(&collector, recorded.len(), |span| span["kind"] == PRODUCER);
    assert_eq!(sends.iter().map(traceparent).collect::<BTreeSet<_>>(), recorded);
    await_spans(&collector, recorded.len(), |span| attribute(span, "weir.outcome").is_some());
}

#[test]
fn bad_and_huge_headers_cost_no_message_and_are_not_handed_on() {
    let (collector, scene) = (Collector::start().unwrap(), Scene::new(1, Receiver::accepting()));
    let sender = Producer::new();
    let good = sender.traceparent("01").into_bytes();
    let long_state = format!("first=1,second={}", "x".repeat(500_000));
    let headers: [(&[u8], &[u8]); 5] = [
        (&good, long_state.as_bytes()),
        (&good, b"a=1\r\nx-forged: 1"),
        (b"", b"a=1"),
        (&[0xff; 55], b"a=1"),
        (&good.repeat(9000), b"a=1"),
    ];
    scene.send(numbered(0..5, 1).zip(headers).map(|(record, (parent, state))| {
        record.with_header("traceparent", parent).with_header("tracestate", state)
    }));
    let _host = traced(&collector, &scene.config(json!({})), &[]);
    scene.group.await_no_lag();

    scene.assert_first_deliveries(0..5, 1);
    for (n, request) in scene.receiver.requests().iter().enumerate() {
        let trace = if n < 2 { sender.trace.clone() } else { request.idempotency_key.replace('-', "") };
        assert_eq!(header(request, "traceparent").unwrap()[3..35], trace);
        assert_eq!(header(request, "tracestate").as_deref(), (n == 0).then_some("first=1"));
    }
    await_spans(&collector, 10, |_| true);
}

#[test]
fn with_no_export_the_context_is_handed_on_as_it_came() {
    let (scene, sender) = (Scene::new(1, Receiver::accepting()), Producer::new());
    scene.send([
        sender.sends(Record::keyed("k", "1")).with_header("tracestate", "a=1"),
        Record::keyed("k", "2"),
    ]);
    let _host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();
    let contexts: Vec<_> = scene
        .receiver
        .requests()
        .iter()
        .map(|got| ["traceparent", "tracestate"].map(|name| header(got, name)))
        .collect();
    assert_eq!(contexts, [[Some(sender.traceparent("01")), Some("a=1".to_owned())], [None, None]]);
}

#[test]
fn a_guests_log_lines_carry_the_trace_id_whether_or_not_it_is_recorded() {
    let collector = Collector::start().unwrap();
    for sampler in ["always_on", "always_off"] {
        let (scene, sender) = (Scene::new(1, Receiver::accepting()), Producer::new());
        scene.send([sender.sends(Record::new("throw"))]);
        let config = scene.config(
            json!({ "handler": plugin("wasi-user"), "retry": { "backoff": "1m", "max_backoff": "1m" } }),
        );
        let host = traced(
            &collector,
            &config.with(json!({ "log": { "format": "json" } })),
            &[("OTEL_TRACES_SAMPLER", sampler)],
        );
        let said = || {
            let log = host.log();
            log.lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .find(|line: &Value| text(line, "message").starts_with("trapped in"))
        };
        eventually("the guest has spoken", || said().is_some());

        let line = said().unwrap();
        assert_eq!(text(&line, "trace_id"), sender.trace);
        if sampler == "always_on" {
            let [process] = &await_trace(&collector, &sender.trace);
            assert_eq!(line["span_id"], process["spanId"]);
            assert_attributes(process, &[("weir.outcome", "fault"), ("error.type", "fault")]);
        } else {
            assert_eq!(text(&line, "span_id"), sender.span);
        }
    }
}

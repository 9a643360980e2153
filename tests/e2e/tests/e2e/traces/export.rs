//! How spans reach the collector, and what happens when they cannot.

use std::time::{Duration, Instant};

use serde_json::json;
use weir_services::{Collector, certificates};
use weir_test_support::{Config, Host, Receiver, Record, eventually, free_address, output_of, plugin};

use super::{Producer, assert_attributes, await_trace, exporting_to, header};
use crate::scene::{Scene, TIME_TO_EXIT, numbered};

fn quick_handler(scene: &Scene) -> Config {
    scene.config(json!({ "handler": plugin("misbehave"), "window": { "messages": 2000 } }))
}

#[test]
fn the_last_spans_leave_with_the_drain_by_every_protocol_with_and_without_tls() {
    let (plain, secure) = (Collector::start().unwrap(), Collector::start_secure().unwrap());
    let [ca, certificate, key] =
        [certificates::CA, certificates::CERTIFICATE, certificates::KEY].map(|name| secure.file(name));
    let tls = [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &*ca),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    let scene = Scene::new(1, Receiver::accepting());
    let ways = [
        ("grpc", &plain, &[][..]),
        ("http/json", &plain, &[]),
        ("grpc", &secure, &tls[..]),
        ("http/protobuf", &secure, &tls[..]),
    ];
    for (protocol, collector, more) in ways {
        let sender = Producer::new();
        scene.send([sender.sends(Record::new("fine"))]);
        let variables = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
            ("OTEL_SERVICE_NAME", "billing"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=other, team=payments"),
        ];
        let mut host =
            exporting_to(&collector.endpoint(protocol), &quick_handler(&scene), &[&variables, more].concat());
        scene.group.await_no_lag();
        host.stop();
        let [process] = &await_trace(collector, &sender.trace);
        assert_attributes(&process["resource"], &[("service.name", "billing"), ("team", "payments")]);
    }
}

#[test]
fn an_export_carries_the_headers_and_no_log_line_does() {
    let (scene, gateway) = (Scene::new(1, Receiver::accepting()), Receiver::accepting());
    scene.send([Record::new("fine")]);
    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20s3cret"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    let host = exporting_to(&format!("{}/otlp/", gateway.url()), &quick_handler(&scene), &variables);
    eventually("spans are exported", || gateway.requests_to("/otlp/v1/traces") > 0);
    let export = gateway.requests().into_iter().find(|request| request.path == "/otlp/v1/traces").unwrap();
    let got =
        ["authorization", "content-type", "content-encoding"].map(|name| header(&export, name).unwrap());
    assert_eq!(got, ["Bearer s3cret", "application/x-protobuf", "gzip"]);
    assert!(!host.log().contains("s3cret"));
}

/// Every message is sampled. Were their spans kept, the second lot would take some 160 MB.
fn assert_unharmed(scene: &Scene, host: &mut Host) {
    scene.send(numbered(0..30_000, 1000));
    scene.group.await_no_lag();
    let before = host.reset_peak_rss();
    scene.send(numbered(30_000..150_000, 1000));
    scene.group.await_no_lag();
    let grown = host.peak_rss_above(before);
    assert!(grown < 80 << 20, "the host grew by {grown} bytes");
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn a_dead_collector_costs_no_message_no_memory_and_few_log_lines() {
    let scene = Scene::new(2, Receiver::accepting());
    let variables = [("OTEL_EXPORTER_OTLP_TIMEOUT", "150")];
    let mut host = exporting_to(&format!("http://{}", free_address()), &quick_handler(&scene), &variables);
    let began = Instant::now();
    assert_unharmed(&scene, &mut host);
    host.await_warning(&["collector", "refused"]);
    let said = host.log().matches("spans are dropped").count() as u64;
    assert!((1..=2 + began.elapsed().as_secs() / 60).contains(&said), "it said so {said} times");
    host.stop();
}

#[test]
fn a_frozen_collector_costs_no_message_nor_the_drain_its_deadline_and_is_used_again_once_it_thaws() {
    const DRAIN: Duration = Duration::from_secs(3);
    let (collector, scene) = (Collector::start().unwrap(), Scene::new(2, Receiver::accepting()));
    let config = quick_handler(&scene).with(json!({ "drain_timeout": format!("{DRAIN:?}") }));
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
        ("OTEL_BSP_EXPORT_TIMEOUT", "600000"),
        ("OTEL_METRICS_EXPORTER", "none"),
    ];
    collector.freeze().unwrap();
    let mut host = exporting_to(&collector.endpoint("grpc"), &config, &variables);
    assert_unharmed(&scene, &mut host);

    collector.thaw().unwrap();
    let sender = Producer::new();
    eventually("new spans arrive", || {
        scene.send([sender.sends(Record::new("fine"))]);
        collector.spans().unwrap().iter().any(|span| span["traceId"] == *sender.trace)
    });

    collector.freeze().unwrap();
    scene.send(numbered(0..10, 10));
    scene.group.await_no_lag();
    let told_to_stop = Instant::now();
    host.stop();
    assert!(told_to_stop.elapsed() < DRAIN + TIME_TO_EXIT, "it took {:?}", told_to_stop.elapsed());
    host.await_warning(&["last spans"]);
}

#[test]
fn a_bad_variable_is_a_bad_configuration() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::install(&quick_handler(&scene));
    for args in [&["check", "--offline"][..], &["run"]] {
        let mut command = host.command(args);
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", scene.receiver.url())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http");
        let output = output_of(command);
        assert_eq!(output.code, Some(2), "{output:#?}");
        assert!(
            output.stderr.contains("OTEL_EXPORTER_OTLP_PROTOCOL: expected one of http/protobuf"),
            "{output:#?}"
        );
    }
}

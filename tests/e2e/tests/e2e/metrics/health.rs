use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{Host, Kafka, Process, Receiver, Reply, Site, eventually, throughout};

use super::Page;
use crate::scene::{Scene, numbered};

/// Longer than a host may stand still.
const OUTAGE: Duration = Duration::from_secs(20);

#[test]
fn a_driver_that_stands_still_fails_the_check_until_it_turns_again() {
    let scene = Scene::new(1, Receiver::start(|_| Reply::status(503)));
    let host = Host::install(&scene.config(json!({})));
    let (mut log, mut log_end) = io::pipe().unwrap();
    let _running = Process::spawn(host.command(&["run"]).stderr(log_end.try_clone().unwrap()));
    Page::once(&host, "it has its partition", |page| page.sum("weir_host_partitions", &[]) == 1.0);
    assert_eq!(host.admin_status("/healthz"), Some(200));

    // Nobody reads the log, so the driver blocks when it says that the breaker has opened.
    thread::spawn(move || log_end.write_all(&vec![b'\n'; 4 << 20]));
    scene.send(numbered(0..20, 20));
    eventually("the check fails", || host.admin_status("/healthz") == Some(503));
    let answer = host.admin_response("/healthz").unwrap();
    assert!(answer.contains("the driver of orders has not turned"), "{answer}");
    Page::once(&host, "the gauge agrees", |page| page.sum("weir_host_driver_silence_seconds", &[]) >= 15.0);

    thread::spawn(move || io::copy(&mut log, &mut io::sink()));
    eventually("the check passes", || host.admin_status("/healthz") == Some(200));
}

#[test]
fn an_outage_of_the_downstream_the_store_and_the_broker_is_healthy_and_shows_in_the_metrics() {
    let site = Site::reserve();
    let mut store = Postgres::start(site.dir(), site.port()).unwrap();
    let mut broker = weir_services::Kafka::start(&[]).unwrap();
    let scene = Scene::on(Kafka::at(&broker.servers()), 1, Receiver::start(|_| Reply::status(503)));
    let host = Host::start(&scene.config(json!({})).with(json!({ "store": { "url": store.url() } })));
    scene.send(numbered(0..20, 20));
    Page::once(&host, "the breaker opens", |page| page.sum("weir_host_breaker_open", &[]) == 1.0);

    store.stop().unwrap();
    broker.stop().unwrap();
    throughout(OUTAGE, "the host is healthy", || host.admin_status("/healthz") == Some(200));
    Page::once(&host, "the outages show", |page| {
        page.values("weir_host_store_up", &[]) == [0.0] && page.sum("weir_host_problems", &[]) >= 1.0
    });
}

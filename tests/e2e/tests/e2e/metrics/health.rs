use std::{process::Command, time::Duration};

use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{Host, Kafka, Process, Receiver, Reply, Site, eventually, throughout};

use super::Page;
use crate::scene::{Scene, numbered};

/// Longer than a host may stand still.
const OUTAGE: Duration = Duration::from_secs(20);

/// Otherwise a kernel with Yama lets only a parent trace the host.
const ALLOW_TRACING: &str = r#"
import ctypes, os, sys
PR_SET_PTRACER = 0x59616D61
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
os.execv(sys.argv[1], sys.argv[1:])
"#;
/// Stops that one thread of the host, as a debugger would, until this program ends.
const HOLD_THE_DRIVER: &str = r#"
import ctypes, pathlib, time
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
tasks = pathlib.Path("/proc", pathlib.Path("pid").read_text().strip(), "task").iterdir()
driver = next(task for task in tasks if (task / "comm").read_text() == "weir-driver\n")
for request in PTRACE_SEIZE, PTRACE_INTERRUPT:
    assert ctypes.CDLL(None).ptrace(request, int(driver.name), None, None) == 0
time.sleep(180)
"#;

#[test]
fn a_driver_that_stands_still_fails_the_check_until_it_turns_again() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::install(&scene.config(json!({})));
    host.run_after(&format!(r#"echo $$ > pid; exec python3 -c '{ALLOW_TRACING}' "$0" "$@""#));
    Page::once(&host, "it has its partition", |page| page.sum("weir_host_partitions", &[]) == 1.0);
    assert_eq!(host.admin_status("/healthz"), Some(200));

    let tracer =
        Process::spawn(Command::new("python3").args(["-c", HOLD_THE_DRIVER]).current_dir(host.dir()));
    eventually("the check fails", || host.admin_status("/healthz") == Some(503));
    let answer = host.admin_response("/healthz").unwrap();
    assert!(answer.contains("the driver of orders has not turned"), "{answer}");
    Page::once(&host, "the gauge agrees", |page| page.sum("weir_host_driver_silence_seconds", &[]) >= 15.0);

    drop(tracer);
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

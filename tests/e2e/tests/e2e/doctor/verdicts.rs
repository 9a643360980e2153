//! Incidents that look like something else. The doctor, the status, the metrics and the alerts must agree on each.

use serde_json::{Value, json};
use weir_test_support::{
    Host, Kafka, Receiver, Reply, Switch, Transaction, eventually, free_address, plugin, throughout,
};

use super::clinic::{Clinic, MS, await_cause, await_report, examine, number};
use crate::{
    operator::{Operator, assert_says, by_header, classed},
    scene::{A_WHILE, PIPELINE, Scene, numbered},
};

/// Every cause that a report names.
fn causes(report: &Value) -> Vec<&str> {
    let also = report["also"].as_array().unwrap().iter();
    [report].into_iter().chain(also).map(|finding| finding["cause"].as_str().unwrap()).collect()
}

/// On the way there, no report may name one of the `wrong` causes.
#[track_caller]
fn await_verdict(host: &Host, pipeline: &str, cause: &str, wrong: &[&str]) -> Value {
    await_report(host, pipeline, |report| {
        assert!(!causes(report).iter().any(|named| wrong.contains(named)), "{report:#}");
        report["cause"] == cause
    })
}

#[track_caller]
fn await_agreement(host: &Host, pipeline: &str, cause: &str, words: &str) {
    eventually("the status says the same", || {
        let status = host.weir(&["status", pipeline]).stdout;
        status.lines().next().is_some_and(|line| line.contains(words) && !line.contains("green"))
    });
    eventually("the metrics say the same", || {
        let page = host.admin_response("/metrics").unwrap();
        let series = |name: &'static str| {
            let is_own =
                move |line: &&str| line.starts_with(name) && line.contains(&format!("\"{pipeline}\""));
            page.lines().filter(is_own)
        };
        series("weir_finding{").any(|line| line.contains(cause))
            && series("weir_level{").any(|it| !it.ends_with(" 0"))
    });
}

#[track_caller]
fn await_alert(chat: &Receiver, cause: &str) {
    let words = format!("\"cause\":\"{cause}\"");
    eventually("an alert names it", || chat.accepted_bodies().iter().any(|body| body.contains(&words)));
}

#[test]
fn a_release_that_rejects_everything_is_named_with_its_swap_until_it_is_rolled_back() {
    let chat = Receiver::accepting();
    let mut clinic =
        Clinic::new(Receiver::start(|request| Reply::status(if request.path == "/new" { 400 } else { 200 })));
    clinic.admit(PIPELINE, 2, json!({}));
    let host = Host::start(&clinic.config.clone().with(json!({ "alerts": { "url": chat.url() } })));
    let incident = || {
        await_verdict(&host, PIPELINE, "healthy", &[]);
        let url = format!("url={}/new", clinic.receiver.url());
        host.order("swap", &["--handler", &plugin("webhook"), "--set", &url, "--by", "ada"]);
        let report = await_verdict(&host, PIPELINE, "rejecting", &["downstream_down", "hot_key"]);
        for words in ["http 400", "after the swap to webhook.wasm"] {
            assert_says(&report["evidence"].to_string(), words);
        }
        assert_says(report["what_to_do"].as_str().unwrap(), "`weir rollback orders --role handler`");
        await_agreement(&host, PIPELINE, "rejecting", "rejecting its messages");
        await_alert(&chat, "rejecting");

        host.order("rollback", &["--role", "handler"]);
        await_report(&host, PIPELINE, |report| report["cause"] == "healthy" && report["action"].is_null());
    };
    clinic.producing(&[PIPELINE], |_| 10.0, incident);
}

#[test]
fn a_downstream_that_hangs_fails_or_refuses_is_down_and_nothing_is_degraded_or_stuck() {
    let trouble = Switch::default();
    let troubled = trouble.clone();
    let mut clinic = Clinic::new(Receiver::start(move |request| match request.path.as_str() {
        "/hangs" if troubled.is_on() => Reply::ok().once(&Switch::default()),
        "/fails" if troubled.is_on() => Reply::status(502),
        _ => Reply::ok(),
    }));
    let nobody = format!("http://{}", free_address());
    clinic.admit("hangs", 2, json!({}));
    clinic.admit("fails", 2, json!({ "sla": "2s" }));
    clinic.admit("refuses", 2, json!({ "settings": { "url": nobody }, "allow": { "http": [nobody] } }));
    let host = Host::start(&clinic.config);
    let incident = || {
        await_verdict(&host, "hangs", "healthy", &[]);
        trouble.turn_on();
        clinic.send("refuses", 0..1);
        for (case, class) in [("fails", "http 502"), ("refuses", "connect"), ("hangs", "has returned")] {
            let wrong = ["hot_key", "slow_downstream", "hot_partition"];
            let report = await_verdict(&host, case, "downstream_down", &wrong);
            println!("{case}: {}", report["evidence"]);
            assert_says(&report["evidence"].to_string(), class);
            await_agreement(&host, case, "downstream_down", "the downstream is down");
        }
        eventually("it is past its SLA", || host.weir(&["status", "fails"]).stdout.starts_with("fails: RED"));
        throughout(A_WHILE, "the status speaks of the outage alone", || {
            let status = host.weir(&["status", "fails"]).stdout;
            ["DEGRADED", "STUCK", "stuck", "weir skip"].iter().all(|word| !status.contains(word))
        });
    };
    clinic.producing(&["hangs", "fails"], |_| 10.0, incident);
}

#[test]
fn without_the_broker_the_lag_is_unknown() {
    let mut broker = weir_services::Kafka::start(&[]).unwrap();
    let scene = Scene::on(Kafka::at(&broker.servers()), 2, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({})));
    await_verdict(&host, PIPELINE, "healthy", &[]);

    broker.stop().unwrap();
    let report = await_verdict(&host, PIPELINE, "broker_unreachable", &["no_live_consumer"]);
    assert_eq!(report["figures"]["lag"], Value::Null);
    await_agreement(&host, PIPELINE, "broker_unreachable", "the broker is unreachable");
    assert_says(&host.weir(&["status"]).stdout, "lag unknown");
    assert!(!host.admin_response("/metrics").unwrap().contains("weir_lag_messages{"));
    host.kill();
    assert_eq!(examine(&host, PIPELINE)["cause"], "broker_unreachable");
    broker.restart().unwrap();
}

#[test]
fn a_restart_that_waits_for_its_old_session_is_joining() {
    let scene = Scene::new(2, Receiver::accepting());
    let mut host = Host::start(&scene.config_with_client(json!({ "session.timeout.ms": 30_000 })));
    await_verdict(&host, PIPELINE, "healthy", &[]);
    host.kill();
    scene.send(numbered(0..50, 5));
    host.run();
    host.await_ready();

    let report = await_verdict(&host, PIPELINE, "joining", &["no_live_consumer", "healthy"]);
    assert_eq!(report["figures"]["lag"], Value::Null);
    await_agreement(&host, PIPELINE, "joining", "joining the group");
    await_verdict(&host, PIPELINE, "healthy", &["no_live_consumer"]);
    scene.await_accepted(50);
}

#[test]
fn records_behind_an_open_transaction_are_lag() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    let transaction = Transaction::open(&scene.kafka, &scene.topic, "1000");
    scene.send(numbered(0..1000, 50));

    let report = await_verdict(&host, PIPELINE, "open_transaction", &["slow_broker"]);
    assert_eq!(report["figures"]["lag"], 1001, "{report:#}");
    await_agreement(&host, PIPELINE, "open_transaction", "transaction is open");
    transaction.commit();
    scene.await_accepted(1001);
    await_report(&host, PIPELINE, |report| report["cause"] == "healthy" && report["figures"]["lag"] == 0);
}

#[test]
fn a_policy_that_drops_is_shedding_and_its_drops_are_replayed_once() {
    let (scene, chat) = (Scene::new(1, Receiver::accepting()), Receiver::accepting());
    let config = scene.config(json!({ "policy": plugin("drop-all"), "priority": by_header() }));
    let host = Host::start(&config.with(json!({ "alerts": { "url": chat.url() } })));
    let class = |number| if number % 5 == 0 { "critical" } else { "background" };
    let sent = scene.under_load(
        |numbers| classed(numbers, 50, class),
        || {
            let report = await_report(&host, PIPELINE, |report| {
                let rate = |name: &str| number(&report["figures"][name]);
                report["cause"] == "shedding"
                    && (0.7..0.9).contains(&(rate("dropped_per_second") / rate("finished_per_second")))
            });
            assert_says(&report["evidence"].to_string(), "/s are dropped");
            await_agreement(&host, PIPELINE, "shedding", "shedding load");
            await_alert(&chat, "shedding");
        },
    );
    scene.group.await_no_lag();

    let dropped = u64::from(sent) / 5 * 4;
    eventually("the journal has every drop", || host.dropped() == dropped);
    assert_says(&host.weir(&["journal"]).stdout, "weir replay orders --entry");
    assert_eq!(host.make_good(), dropped);
    assert!(host.drops().iter().all(|entry| entry["replayed"] == entry["dropped"]));
    assert!(!host.weir(&["journal"]).stdout.contains("weir replay orders --entry"));
    assert_eq!(host.make_good(), 0);
    scene.await_accepted(sent as usize);
    throughout(A_WHILE, "none runs twice", || scene.receiver.accepted_count() == sent as usize);
    await_verdict(&host, PIPELINE, "healthy", &[]);
}

#[test]
fn traffic_that_begins_after_an_idle_start_is_no_surge() {
    let mut clinic = Clinic::new(Receiver::start(|_| Reply::ok().after(50 * MS)));
    clinic.admit(PIPELINE, 2, json!({ "concurrency": 2 }));
    let host = Host::start(&clinic.config);
    await_verdict(&host, PIPELINE, "healthy", &[]);
    throughout(20_000 * MS, "it idles", || examine(&host, PIPELINE)["cause"] == "healthy");
    let incident = || drop(await_verdict(&host, PIPELINE, "concurrency_ceiling", &["producer_surge"]));
    clinic.producing(&[PIPELINE], |_| 60.0, incident);
}

#[test]
fn a_lag_of_one_after_an_outage_brings_no_advice() {
    let fixed = Switch::default();
    let is_fixed = fixed.clone();
    let receiver = Receiver::start(move |request| match request.body.as_str() {
        "300" => Reply::ok().after(3000 * MS),
        _ => Reply::status(if is_fixed.is_on() { 200 } else { 502 }),
    });
    let scene = Scene::new(4, receiver);
    let playbook = json!({ "interval": "2s", "average": "4s" });
    let host = Host::start(&scene.config(json!({ "sla": "20s", "playbook": playbook })));
    scene.send(numbered(0..300, 50));
    await_report(&host, PIPELINE, |report| report["advice"]["level"] == "orange");
    fixed.turn_on();
    scene.group.await_no_lag();
    await_report(&host, PIPELINE, |report| report["cause"] == "healthy" && report["level"] == "green");

    scene.send(numbered(300..301, 50));
    eventually("one message runs", || scene.receiver.times_seen("300") == 1);
    throughout(A_WHILE, "there is no advice", || {
        let said = host.weir(&["doctor"]).stdout + &host.weir(&["status"]).stdout;
        ["advice", "advised", "partitions:", "miss the SLA"].iter().all(|words| !said.contains(words))
    });
}

#[test]
fn a_slow_downstream_gets_one_advice() {
    let trouble = Switch::default();
    let troubled = trouble.clone();
    let delay = move |_: &_| Reply::ok().after(if troubled.is_on() { 1000 * MS } else { 5 * MS });
    let mut clinic = Clinic::new(Receiver::start(delay));
    let playbook = json!({ "interval": "2s", "average": "4s" });
    clinic.admit("slow_downstream", 4, json!({ "concurrency": 4, "sla": "10s", "playbook": playbook }));
    let host = Host::start(&clinic.config);
    let incident = || {
        await_report(&host, "slow_downstream", |it| {
            it["hosts"][0]["figures"]["calls"]["usual_downstream_ms"].is_f64()
        });
        trouble.turn_on();
        await_cause(&host, "slow_downstream");
        let report = await_report(&host, "slow_downstream", |report| report["advice"]["level"] == "red");
        assert_says(report["what_to_do"].as_str().unwrap(), "more hosts would only add to its load");
        assert_eq!(
            (&report["advice"]["replicas"], &report["advice"]["partitions"]),
            (&json!(1), &Value::Null)
        );
        assert!(!host.weir(&["status"]).stdout.contains("2 hosts"));
    };
    clinic.producing(&["slow_downstream"], |_| 30.0, incident);
}

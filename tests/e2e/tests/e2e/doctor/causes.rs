//! A staged case of each cause of a backlog.

use std::{thread, time::Instant};

use serde_json::{Value, json};
use weir_services::postgres::Postgres;
use weir_test_support::{Config, Host, Kafka, Receiver, Record, Reply, Site, Switch, eventually, plugin};

use super::clinic::{Clinic, MS, await_cause, await_report, examine, number};
use crate::{operator::Operator, scene::PIPELINE};

#[test]
fn each_case_on_one_host_gets_its_cause_and_the_catch_up_time_comes_true() {
    let trouble = Switch::default();
    let troubled = trouble.clone();
    let mut clinic = Clinic::new(Receiver::start(move |request| match request.path.as_str() {
        "/slow_downstream" if troubled.is_on() => Reply::ok().after(1500 * MS),
        "/retry_storm" if request.earlier == 0 && request.body.ends_with(['1', '3', '5', '7', '9']) => {
            Reply::status(500)
        }
        "/blocked_lane" if request.body == "blocked_lane-0" => Reply::status(500),
        "/healthy" | "/slow_downstream" | "/retry_storm" | "/blocked_lane" => Reply::ok(),
        "/planned_backlog" => Reply::ok().after(500 * MS),
        _ => Reply::ok().after(250 * MS),
    }));
    let cases = [
        ("healthy", json!({})),
        ("producer_surge", json!({ "concurrency": 3 })),
        ("slow_downstream", json!({ "concurrency": 4 })),
        ("retry_storm", json!({})),
        ("hot_key", json!({})),
        ("hot_partition", json!({ "ordering": "partition" })),
        ("blocked_lane", json!({ "retry": { "exhausted": "hold" } })),
        ("concurrency_ceiling", json!({ "concurrency": 1 })),
        ("planned_backlog", json!({ "concurrency": 16, "adaptive": false })),
    ];
    let names = cases.each_ref().map(|(case, _)| *case);
    cases.into_iter().for_each(|(case, keys)| clinic.admit(case, 2, keys));
    clinic.send("planned_backlog", 10_000..11_400);
    let rate = |case: &str| match case {
        "producer_surge" if trouble.is_on() => 40.0,
        "producer_surge" | "planned_backlog" => 4.0,
        _ => 10.0,
    };
    clinic.producing(&names, rate, || {
        let host = Host::start(&clinic.config);
        let steady = |report: &Value| number(&report["hosts"][0]["figures"]["span_ms"]) >= 10_000.0;
        await_report(&host, "planned_backlog", steady);
        for case in ["producer_surge", "slow_downstream"] {
            await_report(&host, case, |it| {
                it["cause"] == "healthy" && it["figures"]["usual_produced_per_second"].is_f64()
            });
        }
        trouble.turn_on();
        thread::sleep(3000 * MS);
        let (planned, asked) = (await_cause(&host, "planned_backlog"), Instant::now());

        thread::scope(|scope| {
            let drain = scope.spawn(|| {
                await_report(&host, "planned_backlog", |report| number(&report["figures"]["lag"]) <= 10.0);
                asked.elapsed().as_secs_f64() * 1e3
            });
            for case in names.into_iter().filter(|case| *case != "planned_backlog") {
                await_cause(&host, case);
            }
            let (foretold, took) = (number(&planned["figures"]["catch_up_ms"]), drain.join().unwrap());
            println!("foretold {foretold} ms, took {took} ms");
            assert!((foretold - took).abs() <= 0.2 * took, "foretold {foretold} ms, took {took} ms");
        });

        let holds = |report: &Value| report["outlook"]["hold_producers_to"].is_f64();
        let held = number(&await_report(&host, "concurrency_ceiling", holds)["outlook"]["hold_producers_to"]);
        assert!(held > 0.0 && held < 4.0, "one call of 250 ms cannot take {held} a second");
        let text = host.weir(&["doctor"]).stdout;
        for words in [
            "healthy: healthy",
            "never clears; hold producers to",
            "weir set concurrency_ceiling --concurrency",
        ] {
            assert!(text.contains(words), "{text}");
        }
        let metrics = host.admin_response("/metrics").unwrap();
        let has =
            |gauge: &str, case: &str| metrics.contains(&format!("weir_{gauge}{{pipeline=\"{case}\"}} "));
        assert!(
            has("producer_hold_rate", "concurrency_ceiling") && !has("producer_hold_rate", "healthy"),
            "{metrics}"
        );
        assert!(
            ["lag_messages", "level", "advised_replicas"].iter().all(|gauge| has(gauge, "healthy")),
            "{metrics}"
        );
        for command in ["doctor", "status"] {
            assert!(host.weir(&[command, "nonesuch"]).stderr.contains("no host has a pipeline \"nonesuch\""));
            let text = host.weir(&[command, "hot_key"]).stdout;
            assert!(text.starts_with("hot_key: ") && !text.contains("retry_storm"), "{text}");
        }
    });
}

#[test]
fn each_case_of_a_fleet_gets_its_cause() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let mut clinic = Clinic::new(Receiver::start(|request| match request.path.as_str() {
        "/hang" => Reply::ok().once(&Switch::default()),
        "/scaled_out_and_lagging" => Reply::ok().after(500 * MS),
        _ => Reply::ok(),
    }));
    clinic.config = clinic.config.with(json!({ "store": { "url": store.url() } }));
    clinic.admit("more_hosts_than_partitions", 1, json!({}));
    clinic.admit("stalled_host", 4, json!({ "timeout": "5m", "concurrency": 4 }));
    clinic.admit("scaled_out_and_lagging", 4, json!({ "concurrency": 1, "sla": "10s" }));
    let cut_off = json!({ "settings": clinic.posting_to("hang") });
    let away = clinic.config.clone().pipeline("stalled_host", cut_off.clone());
    clinic.admit("rebalance_churn", 4, json!({}));
    let back = clinic.config.clone().pipeline("stalled_host", cut_off);

    clinic.producing(
        &["stalled_host", "scaled_out_and_lagging"],
        |_| 10.0,
        || {
            let first = Host::start(&clinic.config);
            await_report(&first, "scaled_out_and_lagging", |report| report["advice"]["level"] != "green");
            let mut second = Host::start(&back);
            let owned = |report: &Value, count: u64| {
                let hosts = report["hosts"].as_array().unwrap();
                hosts.iter().any(|host| host["figures"]["owned_partitions"] == count)
            };
            for _ in 0..2 {
                await_report(&first, "rebalance_churn", |report| owned(report, 2) && !owned(report, 4));
                second.reload(&away);
                await_report(&first, "rebalance_churn", |report| owned(report, 4));
                second.reload(&back);
            }
            for case in ["rebalance_churn", "more_hosts_than_partitions", "scaled_out_and_lagging"] {
                await_cause(&first, case);
            }
            let report = await_cause(&first, "stalled_host");
            assert!(report["evidence"][0].as_str().unwrap().contains("finished nothing"), "{report:#}");
        },
    );
}

#[test]
fn a_full_sql_pool_is_named_and_bounds_the_suggestion() {
    let site = Site::reserve();
    let database = Postgres::start(site.dir(), site.port()).unwrap();
    for sql in [
        "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL)",
        "CREATE FUNCTION dawdle() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.2); RETURN NULL; END' LANGUAGE plpgsql",
        "CREATE TRIGGER dawdle BEFORE UPDATE ON accounts EXECUTE FUNCTION dawdle()",
    ] {
        database.sql(sql).unwrap();
    }
    let kafka = Kafka::shared();
    let topic = kafka.topic("payments", 1);
    kafka.produce(
        &topic,
        (0..3000).map(|account| Record::new(json!({ "account": account, "amount": 1 }).to_string())),
    );
    let keys = json!({
        "topics": [topic], "group": kafka.name("ledger"), "handler": plugin("payments"),
        "settings": { "dialect": "postgres" }, "allow": { "sql": { "url": database.url(), "pool_max": 5 } },
        "concurrency": 20, "adaptive": false, "sla": "30s",
    });
    let host = Host::start(&kafka.config().pipeline(PIPELINE, keys));

    // Fifteen calls wait for five connections, each of which is held for 200 ms.
    let report = await_report(&host, PIPELINE, |report| {
        report["cause"] == "sql_pool" && number(&report["figures"]["sql_pool_wait_ms"]) >= 400.0
    });
    assert!(report["evidence"].to_string().contains("for one of 5 SQL connections"), "{report:#}");
    let suggested = &report["suggested"];
    assert_eq!((&suggested["concurrency"], &suggested["held_by_sql_pool"]), (&json!(20), &json!(true)));
    eventually("the pool is the downstream's load", || {
        let status = host.status();
        status["sql_pool"]["max"] == 5
            && status["sql_pool"]["in_use"] == 5
            && status["downstream_load"] == 1.0
    });
}

#[test]
fn a_handler_that_computes_is_bound_by_cpu() {
    let mut clinic = Clinic::new(Receiver::accepting());
    clinic.admit("cpu", 1, json!({ "handler": plugin("misbehave"), "sla": "10s" }));
    clinic.send("cpu", 0..20_000);
    await_cause(&Host::start(&clinic.config), "cpu");
}

#[test]
fn the_broker_is_blamed_by_the_configured_queries() {
    let mut clinic = Clinic::new(Receiver::accepting());
    clinic.admit("orders", 1, json!({}));
    let answer = json!({ "status": "success", "data": { "resultType": "scalar", "result": [0, "0.95"] } });
    let prometheus = Receiver::start(move |_| Reply::ok().with_body(answer.to_string()));
    let asking =
        |url: &str, key: &str| clinic.config.clone().with(json!({ "prometheus": { "url": url, key: "q" } }));
    let mut host = Host::install(&clinic.config);
    let mut examine_with = |config: Config| {
        host.configure(&config);
        host.run();
        host.await_ready();
        let report = await_report(&host, "orders", |report| report["cause"] != "joining");
        host.stop();
        report
    };
    for (key, cause) in [
        ("broker_latency", "slow_broker"),
        ("commit_failures", "failing_commits"),
        ("broker_disk", "filling_disk"),
    ] {
        assert_eq!(examine_with(asking(prometheus.url(), key))["cause"], cause);
    }
    let report = examine_with(asking(clinic.receiver.url(), "broker_disk"));
    assert!(report["notes"].to_string().contains("prometheus.broker_disk gave no value"), "{report:#}");
}

#[test]
fn with_no_host_the_broker_is_asked_and_a_consumer_elsewhere_is_not_denied() {
    let mut clinic = Clinic::new(Receiver::accepting());
    clinic.admit("orders", 2, json!({}));
    clinic.send("orders", 1000..1025);
    let idle = Host::install(&clinic.config);
    let report = examine(&idle, "orders");
    assert_eq!((&report["cause"], &report["figures"]["lag"]), (&json!("no_live_consumer"), &json!(25)));

    clinic.producing(
        &["orders"],
        |_| 10.0,
        || {
            let _elsewhere = Host::start(&clinic.config);
            eventually("it consumes", || clinic.receiver.accepted_count() > 25);
            let output = idle.weir(&["doctor"]);
            assert!(
                output.code == Some(1) && output.stderr.contains("has a consumer elsewhere"),
                "{output:#?}"
            );
        },
    );
}

//! The rules, the Grafana dashboard and the manual, held against what a host really exports.

use std::fs;

use serde_json::{Value, json};
use weir_services::{
    Postgres,
    process::run,
    prometheus::{Prometheus, promtool},
};
use weir_test_support::{Host, Receiver, Site, eventually, free_address};

use super::{Page, in_repository};
use crate::scene::{PIPELINE, Scene, numbered};

const RULES: &str = "config/prometheus/rules.yml";

fn ask(prometheus: &Prometheus, route: &str, query: &str) -> Value {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let answer: Value = runtime.block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        let request = client.get(format!("{}/api/v1/{route}", prometheus.url())).query(&[("query", query)]);
        request.send().await.unwrap().json().await.unwrap()
    });
    assert_eq!(answer["status"], "success", "{query}: {answer}");
    answer["data"].clone()
}

fn has_result(prometheus: &Prometheus, query: &str) -> bool {
    !list(&ask(prometheus, "query", query)["result"]).is_empty()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn rules(prometheus: &Prometheus) -> Vec<Value> {
    list(&ask(prometheus, "rules", "")["groups"]).iter().flat_map(|it| list(&it["rules"]).to_vec()).collect()
}

/// With its variables filled in.
fn dashboard() -> Value {
    let text = fs::read_to_string(in_repository("config/grafana/weir.json")).unwrap();
    let variables =
        [("$job", "weir"), ("$pipeline", PIPELINE), ("$__rate_interval", "1m"), ("$__range", "1h")];
    serde_json::from_str(&variables.iter().fold(text, |text, (name, value)| text.replace(name, value)))
        .unwrap()
}

fn panels(dashboard: &Value) -> Vec<String> {
    let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

/// Each of Weir's metrics in an expression, with its label matchers.
fn selectors(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices("weir_").map(|(start, _)| {
        let rest = &expression[start..];
        let name = rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(rest.len());
        &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }]
    })
}

#[test]
fn the_rules_pass_their_tests_and_each_has_one() {
    let tests = in_repository("config/prometheus/rules.test.yml");
    run(promtool().unwrap().args(["check", "rules"]).arg(in_repository(RULES))).unwrap();
    run(promtool().unwrap().args(["test", "rules"]).arg(&tests)).unwrap();
    let (rules, tests) =
        (fs::read_to_string(in_repository(RULES)).unwrap(), fs::read_to_string(tests).unwrap());
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(name), "{name} has no test");
    }
}

#[test]
fn the_dashboard_counts_what_a_counter_was_born_with() {
    let panels = Vec::from_iter(panels(&dashboard()).into_iter().filter(|it| it.contains("increase(")));
    assert!(!panels.is_empty());
    let case = |expression: &String| {
        let series = selectors(expression).next().unwrap().replace("=~", "=");
        let total = |at, value| json!({ "expr": expression, "eval_time": at, "exp_samples": [{ "labels": "{}", "value": value }] });
        json!({
            "interval": "1m",
            "input_series": [{ "series": series, "values": "_x10 500x90" }],
            "promql_expr_test": [total("12m", 500), total("80m", 0)],
        })
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "tests": Vec::from_iter(panels.iter().map(case)) }).to_string()).unwrap();
    run(promtool().unwrap().args(["test", "rules"]).arg(file.path())).unwrap();
}

#[test]
fn prometheus_scrapes_all_that_the_rules_and_the_dashboard_ask_for() {
    let site = Site::reserve();
    let database = Postgres::start(site.dir(), site.port()).unwrap();
    let (scene, chat, address) =
        (Scene::new(2, Receiver::accepting()), Receiver::accepting(), free_address());
    let expiring = scene.kafka.name("expiring");
    scene.kafka.create_topic(&expiring, 1, &[("retention.ms", "3600000"), ("retention.bytes", "1000000")]);
    let keys = json!({
        "topics": [scene.topic, expiring],
        "rate": 2,
        "sla": "10s",
        "playbook": { "interval": "2s" },
        "allow": { "sql": { "url": database.url(), "read_only": true, "pool_min": 1 } },
    });
    let host =
        scene.config(keys).with(json!({ "admin": { "listen": address }, "alerts": { "url": chat.url() } }));
    let host = Host::start(&host);
    let prometheus = Prometheus::start(&address, &in_repository(RULES)).unwrap();
    eventually("a calm host is scraped", || has_result(&prometheus, "weir_catch_up_seconds == 0"));
    eventually("a backlog that never clears raises a rule", || {
        scene.send(numbered(0..20, 20));
        has_result(&prometheus, r#"ALERTS{alertname="WeirBacklogNeverClears",pipeline="orders"}"#)
            && has_result(&prometheus, "weir_advised_replicas")
            // A subquery looks at whole seconds, and misses a series that is younger.
            && has_result(&prometheus, "count_over_time(weir_producer_hold_rate[1m]) > 2")
    });
    eventually("every rule is evaluated", || rules(&prometheus).iter().all(|rule| rule["health"] == "ok"));

    let dashboard = dashboard();
    let panels = panels(&dashboard);
    assert!(panels.len() > 30);
    for expression in &panels {
        // Some gauges are there only in calm, and others only in trouble.
        assert!(has_result(&prometheus, &format!("last_over_time(({expression})[3m:1s])")), "{expression}");
    }
    let (rules, pickers) = (rules(&prometheus), list(&dashboard["templating"]["list"]));
    let others = rules.iter().chain(pickers).map(|it| it["query"].as_str().unwrap());
    for selector in others.chain(panels.iter().map(String::as_str)).flat_map(selectors) {
        // The doctor's own tests bring these about.
        if let Some((_, causes)) = selector.split_once("weir_finding{cause=") {
            let manual = fs::read_to_string(in_repository("docs/doctor.md")).unwrap();
            let mut causes = causes.trim_matches(['~', '"', '}']).split('|');
            assert!(causes.all(|cause| manual.contains(&format!("| `{cause}` |"))), "{selector}");
            continue;
        }
        assert!(
            has_result(&prometheus, &format!("last_over_time({selector}[10m])")),
            "nothing is {selector}"
        );
    }

    let (page, manual) = (Page::of(&host), fs::read_to_string(in_repository("docs/metrics.md")).unwrap());
    page.assert_passes_promtool(&host);
    for name in page.names() {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

use serde_json::json;
use weir_test_support::{Config, Host, Kafka, Record, plugin};

use super::Page;
use crate::operator::by_header;

/// A pipeline with a topic of the same name, whose handler records the samples that it is sent.
pub fn tallying(kafka: &Kafka, config: Config, name: &str) -> (Config, String) {
    let topic = kafka.topic(name, 1);
    (config.pipeline(&topic, json!({ "topics": [topic], "handler": plugin("tally") })), topic)
}

#[track_caller]
fn record(kafka: &Kafka, host: &Host, pipeline: &str, lines: impl IntoIterator<Item = String>) -> Page {
    let done = |page: &Page| page.sum("weir_outcomes_total", &[("pipeline", pipeline), ("outcome", "done")]);
    let before = done(&Page::of(host));
    kafka.produce(pipeline, [Record::new(Vec::from_iter(lines).join("\n"))]);
    Page::once(host, "the samples are recorded", |page| done(page) > before)
}

fn refusals(page: &Page, pipeline: &str) -> [f64; 4] {
    ["name", "label", "value", "limit"]
        .map(|reason| page.sum("weir_refused_samples_total", &[("pipeline", pipeline), ("reason", reason)]))
}

#[test]
fn a_plugins_samples_are_exported_and_bad_ones_are_counted() {
    let kafka = Kafka::shared();
    let (config, shop) = tallying(&kafka, kafka.config(), "shop");
    let (config, bank) = tallying(&kafka, config, "bank");
    let host = Host::start(
        &config.pipeline(&shop, json!({ "policy": plugin("tally-policy"), "priority": by_header() })),
    );
    let good = [
        "add orders 2 country=se kind=gift",
        "add Orders_total 0.5 kind=gift Country=se note=",
        "add orders 1 country=\"}\\é",
        "observe basket.size 3",
        "observe basket_size 700",
    ];
    let long = "x".repeat(200);
    let bad = [
        "add 9lives 1".to_owned(),
        "add a{b} 1".to_owned(),
        format!("add {long} 1"),
        "observe orders 1".to_owned(),
        "observe basket_size_count 1".to_owned(),
        "add orders 1 pipeline=other".to_owned(),
        "add orders 1 __name__=up".to_owned(),
        "add orders 1 a=1 A=2".to_owned(),
        "add orders 1 a=\u{1b}[2J".to_owned(),
        format!("add orders 1 a={long}"),
        "add orders 1 a=1 b=1 c=1 d=1 e=1 f=1 g=1 h=1 i=1".to_owned(),
        "add orders -1".to_owned(),
        "add orders NaN".to_owned(),
        "observe basket_size inf".to_owned(),
    ];
    record(&kafka, &host, &shop, good.map(str::to_owned).into_iter().chain(bad));
    let page =
        record(&kafka, &host, &bank, ["observe orders 1".to_owned(), "observe basket_size 1".to_owned()]);

    assert_eq!(page.values("weir_plugin_orders_total", &[("country", "se"), ("pipeline", &shop)]), [2.5]);
    assert_eq!(page.values("weir_plugin_orders_total", &[("country", "\"}\\é")]), [1.0]);
    assert_eq!(page.values("weir_plugin_basket_size_sum", &[("pipeline", &shop)]), [703.0]);
    assert_eq!(page.values("weir_plugin_basket_size_bucket", &[("pipeline", &shop), ("le", "5")]), [1.0]);
    assert_eq!(page.values("weir_plugin_orders_count", &[("pipeline", &bank)]), [1.0]);
    assert!(
        page.sum("weir_plugin_judged_total", &[]) >= 1.0 && page.sum("weir_policy_calls_total", &[]) >= 1.0
    );
    assert_eq!((refusals(&page, &shop), refusals(&page, &bank)), ([5.0, 6.0, 3.0, 0.0], [0.0; 4]));
    page.assert_passes_promtool(&host);
    assert_eq!(host.log().matches("a plugin's sample is dropped").count(), 3, "{}", host.log());
}

#[test]
fn a_runaway_label_is_cut_off_and_a_reload_brings_no_new_allowance() {
    let kafka = Kafka::shared();
    let (config, shop) = tallying(&kafka, kafka.config(), "shop");
    let mut host = Host::start(&config);
    let series = |page: &Page| page.0.lines().filter(|line| line.starts_with("weir_plugin_")).count();

    let page = record(&kafka, &host, &shop, (0..1000).map(|id| format!("add orders 1 id={id}")));
    assert_eq!((series(&page), refusals(&page, &shop)[3]), (100, 900.0));
    let page = record(&kafka, &host, &shop, (0..60).map(|number| format!("add name{number} 1")));
    assert_eq!(series(&page), 149);
    let page = record(&kafka, &host, &shop, (0..1000).map(|id| format!("add name{} 1 id={id}", id % 40)));
    assert_eq!(series(&page), 500);

    host.reload(&config.pipeline(&shop, json!({ "concurrency": 7 })));
    Page::once(&host, "the pipeline has restarted", |page| page.sum("weir_host_ceiling_calls", &[]) == 7.0);
    let page =
        record(&kafka, &host, &shop, ["add name45 1 id=new".to_owned(), "add orders 1 id=0".to_owned()]);
    assert_eq!((series(&page), page.sum("weir_plugin_orders_total", &[])), (500, 101.0));
    assert!(!page.0.contains("overflow"), "{}", page.0);
}

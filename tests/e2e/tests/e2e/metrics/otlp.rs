use std::collections::BTreeSet;

use serde_json::Value;
use weir_services::collector::{Collector, attribute};
use weir_test_support::{Config, Host, Kafka, Record, eventually};

use super::{Page, plugins::tallying};

fn exporting(config: &Config, collector: &Collector, protocol: &str, interval_ms: &str) -> Host {
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.endpoint(protocol)),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_METRIC_EXPORT_INTERVAL", interval_ms),
        ("OTEL_TRACES_EXPORTER", "none"),
    ];
    Host::start_with(config, &variables)
}

/// The data points of a metric's latest export.
fn latest(collector: &Collector, name: &str, kind: &str) -> Vec<Value> {
    let metric = collector.metrics().unwrap().into_iter().rfind(|metric| metric["name"] == name);
    metric.and_then(|metric| metric[kind]["dataPoints"].as_array().cloned()).unwrap_or_default()
}

#[test]
fn the_collector_gets_what_a_scrape_does_and_a_removed_pipeline_leaves_both() {
    let (kafka, collector) = (Kafka::shared(), Collector::start().unwrap());
    let (smaller, shop) = tallying(&kafka, kafka.config(), "shop");
    let (config, _) = tallying(&kafka, smaller.clone(), "bank");
    let mut host = exporting(&config, &collector, "grpc", "1000");
    kafka.produce(&shop, [Record::new("add orders 2\nobserve basket 3")]);
    let partitions = || latest(&collector, "weir_partition_lag_messages", "gauge").len();
    eventually("both partitions are exported", || partitions() == 2);

    let page =
        Page::once(&host, "the samples are there", |page| page.sum("weir_plugin_orders_total", &[]) == 2.0);
    eventually("every scraped metric is exported", || {
        let metrics = collector.metrics().unwrap();
        let exported: BTreeSet<_> = metrics.iter().filter_map(|metric| metric["name"].as_str()).collect();
        page.names().all(|name| exported.contains(name.trim_end_matches("_total")))
    });
    let orders = &latest(&collector, "weir_plugin_orders", "sum")[0];
    assert_eq!((orders["asDouble"].as_f64(), attribute(orders, "pipeline")), (Some(2.0), Some(shop)));
    assert_eq!(latest(&collector, "weir_plugin_basket", "histogram")[0]["sum"].as_f64(), Some(3.0));
    assert_eq!(attribute(&collector.metrics().unwrap()[0]["resource"], "service.name").unwrap(), "weir");

    host.reload(&smaller);
    eventually("one partition is exported", || partitions() == 1);
    Page::once(&host, "one pipeline is scraped", |page| {
        page.values("weir_fetched_messages_total", &[]) == [1.0]
    });
}

#[test]
fn a_host_exports_its_last_counts_as_it_stops_and_stops_without_a_collector_too() {
    let (kafka, collector) = (Kafka::shared(), Collector::start().unwrap());
    let (config, shop) = tallying(&kafka, kafka.config(), "shop");
    let work = |host: &mut Host| {
        kafka.produce(&shop, (0..7).map(|_| Record::new("add orders 1")));
        kafka.group(&shop, &shop).await_no_lag();
        host.stop();
    };
    work(&mut exporting(&config, &collector, "http/protobuf", "3600000"));
    eventually("the last export is there", || {
        latest(&collector, "weir_fetched_messages", "sum").iter().any(|point| point["asDouble"] == 7.0)
    });

    collector.freeze().unwrap();
    work(&mut exporting(&config, &collector, "http/protobuf", "100"));
}

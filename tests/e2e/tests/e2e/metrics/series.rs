use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{Host, Receiver, Record, Reply, Site, plugin};

use super::Page;
use crate::{
    operator::Operator,
    scene::{Scene, numbered},
};

#[test]
fn counters_tell_each_outcome_and_swap() {
    let scene = Scene::new(
        2,
        Receiver::start(|request| match (&*request.body, request.earlier) {
            ("3", _) => Reply::status(400),
            ("4" | "5", 0) => Reply::status(500),
            ("6", 0..3) => Reply::status(503),
            _ => Reply::ok(),
        }),
    );
    let host = Host::start(&scene.config(json!({})));
    scene.send(numbered(0..50, 50));
    let finished = |page: &Page| page.sum("weir_finished_messages_total", &[]);
    let page = Page::once(&host, "all are finished", |page| finished(page) == 50.0);
    let outcomes = |page: &Page| {
        ["done", "reject", "retry", "unavailable", "fault"]
            .map(|outcome| page.sum("weir_outcomes_total", &[("outcome", outcome), ("pipeline", "orders")]))
    };
    assert_eq!(outcomes(&page), [49.0, 1.0, 2.0, 3.0, 0.0]);
    assert_eq!(page.sum("weir_finished_messages_total", &[("result", "dead_letter")]), 1.0);
    assert_eq!(page.sum("weir_fetched_messages_total", &[]), 50.0);
    assert_eq!(page.sum("weir_handler_calls_total", &[]), 55.0);
    let [whole, downstream, computing] = ["", "_downstream", "_computing"]
        .map(|part| page.sum(&format!("weir_handler{part}_seconds_total"), &[]));
    assert!(computing > 0.0 && downstream > 0.0 && whole > downstream, "{whole} {downstream} {computing}");

    host.order("swap", &["--handler", &plugin("misbehave")]);
    scene.send([Record::new("panic")]);
    let page = Page::once(&host, "a trap is counted", |page| outcomes(page)[4] > 0.0);
    assert_eq!(page.sum("weir_swaps_total", &[]), 1.0);
    assert_eq!(page.values("weir_host_plugin_info", &[]), [1.0]);
    assert_eq!(page.values("weir_host_plugin_info", &[("source", "swap")]), [1.0]);
    host.order("rollback", &[]);
    Page::once(&host, "the rollback shows", |page| {
        page.sum("weir_swaps_total", &[]) == 2.0
            && page.sum("weir_host_plugin_info", &[("source", "file")]) == 1.0
    });
}

#[test]
fn hosts_add_up_to_their_group_and_a_partition_takes_its_series_along() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene = Scene::new(8, Receiver::accepting());
    let config = scene.config(json!({})).with(json!({ "store": { "url": store.url() } }));
    let first = Host::start(&config);
    first.order("pause", &[]);
    scene.send((0..80).map(|number| Record::new("waits").in_partition(number % 8)));
    let lags = |page: &Page| page.values("weir_partition_lag_messages", &[("topic", &scene.topic)]);
    Page::once(&first, "it has every partition", |page| lags(page) == [10.0; 8]);

    let second = Host::start(&config);
    Page::once(&first, "the hosts share the partitions", |first| {
        let pages = [first, &Page::of(&second)];
        let shares = pages.map(|page| lags(page).len());
        let is_sound = |page: &&Page| {
            page.sum("weir_lag_messages", &[]) == 80.0
                && page.sum("weir_hosts", &[]) == 2.0
                && page.sum("weir_host_lag_messages", &[]) == 10.0 * lags(page).len() as f64
        };
        !shares.contains(&0) && shares[0] + shares[1] == 8 && pages.iter().all(is_sound)
    });
}

//! The figures against what was staged, and the catch-up time against what then happens.

use std::time::Duration;

use weir_core::Reason;
use weir_engine::{Verdict, monitor::HostFigures};
use weir_insight::doctor::Cause;

use crate::ward::{MS, Ward, taking, waits};

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= expected * tolerance, "{found} is not near {expected}");
}

#[test]
fn rates_and_quantiles_are_those_of_the_group_and_of_each_partition() {
    let mut ward = Ward::new(2, 4, 64);
    ward.produced_per_second = 400;
    ward.handler = Box::new(|_, number| match number % 100 {
        0 | 4 => (waits(800 * MS), Verdict::Done),
        1 => (waits(10 * MS), Verdict::Reject { reason: Reason::plain("bad"), reached_downstream: false }),
        _ => (waits(10 * MS), Verdict::Done),
    });
    let group = ward.run(40).diagnose().figures;
    assert_near(group.produced_per_second, 400.0, 0.01);
    assert_near(group.fetched_per_second, 400.0, 0.01);
    assert_near(group.succeeded_per_second, 396.0, 0.005);
    assert_near(group.failed_per_second, 4.0, 0.05);
    assert_near(group.handler.p95_ms, 10.0, 0.13);
    assert_near(group.downstream.p99_ms, 800.0, 0.13);
    assert_eq!((group.hosts, group.partitions, group.catch_up), (2, 4, Some(Duration::ZERO)));

    for partition in ward.hosts.iter().flat_map(|host| &host.engine.figures().partitions) {
        assert_near(partition.flow.produced_per_second, 100.0, 0.01);
        assert_near(
            partition.handler.p95_ms,
            if partition.partition == Some(0) { 800.0 } else { 10.0 },
            0.13,
        );
        assert_eq!(partition.flow.failed_per_second > 0.0, partition.partition == Some(1));
    }

    ward.handler = taking(10 * MS);
    assert_near(ward.run(20).diagnose().figures.handler.p99_ms, 10.0, 0.13);
}

#[test]
fn the_catch_up_time_is_within_a_fifth_of_what_happens() {
    let [even, skewed]: [fn(u64) -> u64; 2] = [|n| n, |n| if n % 3 == 0 { n } else { n * 2 }];
    for (hosts, rate, key) in [(1, 0, even), (1, 300, even), (2, 200, even), (2, 200, skewed)] {
        let mut ward = Ward::new(hosts, 4, 8);
        (ward.produced_per_second, ward.key) = (rate, key);
        ward.produce(25_000);
        let foretold = ward.run(15).expect(Cause::PlannedBacklog).figures.catch_up.unwrap();
        let took = (1..1000).find(|_| ward.run(1).diagnose().figures.lag < Some(50)).unwrap();
        assert_near(foretold.as_secs_f64(), took.into(), 0.2);
    }
}

#[test]
fn a_partition_that_waits_its_turn_catches_up_with_its_host() {
    let mut ward = Ward::new(1, 4, 8);
    ward.produced_per_second = 300;
    ward.produce(20_000);
    ward.run(1);
    // One partition gets more than its share of the calls can finish, until the others are done.
    ward.key = |number| if number % 2 == 0 { number * 4 } else { number };
    ward.run(12);
    let mut waited = 0;
    for _ in 0..30 {
        let whole = ward.run(1).diagnose().figures.catch_up.unwrap();
        for partition in &ward.hosts[0].engine.figures().partitions {
            assert!(partition.catch_up.is_some_and(|own| own <= whole), "{partition:?} against {whole:?}");
            waited +=
                usize::from(partition.flow.net_drain_per_second < 0.0 && partition.catch_up == Some(whole));
        }
    }
    assert!(waited > 0, "no partition's lag grew");
}

#[test]
fn a_heartbeat_of_a_thousand_partitions_is_small_and_names_the_worst() {
    let mut ward = Ward::new(1, 1000, 1);
    ward.key = |number| if number % 2 == 0 { 777 } else { number };
    let figures = ward.run(5).hosts[0].engine.figures();
    assert_eq!(figures.partitions.len(), 1000);
    let json = serde_json::to_string(&figures.for_heartbeat()).unwrap();
    assert!(json.len() < 10_000, "{} bytes", json.len());
    let heard: HostFigures = serde_json::from_str(&json).unwrap();
    assert_eq!((heard.partitions[0].partition, heard.flow.lag), (Some(777), figures.flow.lag));
}

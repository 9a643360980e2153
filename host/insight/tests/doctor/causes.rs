//! A staged case of each cause.

use weir_core::{Epoch, Reason};
use weir_engine::{
    Ordering, PoolFigures, Verdict,
    monitor::{Blocker, Stall, Timing},
};
use weir_insight::{
    Advice, HostView,
    doctor::{BrokerHealth, Cause, diagnose},
};

use crate::ward::{MS, SECOND, Ward, taking, waits};

fn retry() -> Verdict {
    Verdict::Retry { reason: Reason::plain("500"), after: None }
}

/// Eight calls of 20 ms can take 400 messages a second.
fn calm(hosts: usize) -> Ward {
    let mut ward = Ward::new(hosts, 4, 8);
    ward.run(30).expect(Cause::Healthy);
    ward
}

#[test]
fn a_pipeline_that_keeps_up_is_healthy_be_it_busy_idle_or_slow() {
    for (rate, latency) in [(1000, 20 * MS), (0, 20 * MS), (1, 20 * MS), (5, 6 * SECOND)] {
        let mut ward = Ward::new(2, 4, 64);
        (ward.produced_per_second, ward.handler) = (rate, taking(latency));
        ward.run(60);
        for _ in 0..30 {
            let diagnosis = ward.run(1).expect(Cause::Healthy);
            assert_eq!((diagnosis.outlook, diagnosis.also), (None, vec![]));
        }
    }
}

#[test]
fn a_few_failures_are_healthy() {
    let (mut ward, mut tries) = (calm(1), 0);
    ward.handler = Box::new(move |_, _| {
        tries += 1;
        (waits(20 * MS), if tries % 50 == 0 { retry() } else { Verdict::Done })
    });
    ward.run(20).expect(Cause::Healthy);
}

#[test]
fn a_host_that_has_just_started_is_not_called_healthy() {
    Ward::new(1, 4, 8).run(1).expect(Cause::Measuring);
}

#[test]
fn a_surge_is_named_with_a_concurrency_that_clears_it() {
    let mut ward = calm(1);
    ward.produced_per_second = 1000;
    let diagnosis = ward.run(20).expect(Cause::ProducerSurge);
    assert!(!diagnosis.figures.downstream_is_limit);
    let suggested = diagnosis.suggested.unwrap().concurrency;
    assert!((20..30).contains(&suggested), "{suggested}");
    ward.steer(|steering| steering.concurrency = suggested);
    ward.run(20).expect(Cause::PlannedBacklog);
    ward.run(280).expect(Cause::Healthy);
}

#[test]
fn a_limiter_that_climbs_after_a_surge_does_not_blame_the_downstream() {
    let mut ward = Ward::new(1, 4, 64);
    ward.handler = taking(100 * MS);
    ward.run(30).produced_per_second = 2000;
    for _ in 0..60 {
        assert!(!ward.run(1).diagnose().figures.downstream_is_limit);
    }
    ward.expect(Cause::ProducerSurge);
}

#[test]
fn a_downstream_that_slows_is_named_and_gets_no_more_calls() {
    let mut ward = calm(1);
    ward.handler = taking(400 * MS);
    let diagnosis = ward.run(20).expect(Cause::SlowDownstream);
    assert!(diagnosis.figures.downstream_is_limit);
    assert_eq!(diagnosis.suggested, None);
    ward.run(600).expect(Cause::SlowDownstream);
}

#[test]
fn a_downstream_that_is_down_or_hangs_is_no_storm_and_no_lane() {
    let down = Verdict::Unavailable { reason: Reason::plain("503"), after: None };
    for (time, verdict) in [(5 * MS, down), (3600 * SECOND, Verdict::Done)] {
        let mut ward = calm(2);
        ward.key = |number| number % 40;
        ward.handler = Box::new(move |_, _| (waits(time), verdict.clone()));
        assert_eq!(ward.run(10).expect(Cause::DownstreamDown).also, []);
        assert_eq!(ward.run(20).expect(Cause::DownstreamDown).also, []);
    }
}

#[test]
fn many_messages_that_fail_and_return_are_a_retry_storm() {
    let (mut ward, mut rng) = (calm(1), fastrand::Rng::with_seed(1));
    ward.handler = Box::new(move |_, _| (waits(20 * MS), if rng.bool() { retry() } else { Verdict::Done }));
    ward.run(15).expect(Cause::RetryStorm);
}

#[test]
fn random_failures_blame_no_message_but_poison_among_them_is_still_named() {
    for poison in [None, Some(1001)] {
        let mut ward = Ward::with(1, 4, 64, |settings| settings.retry.max_backoff = 4 * SECOND);
        let (mut rng, share) = (fastrand::Rng::with_seed(1), if poison.is_some() { 0.1 } else { 0.5 });
        ward.key = |number| number % 200;
        ward.handler = Box::new(move |_, number| match Some(number) == poison || rng.f64() < share {
            true => (waits(20 * MS), Verdict::Unavailable { reason: Reason::plain("503"), after: None }),
            false => (waits(20 * MS), Verdict::Done),
        });
        ward.run(30);
        let mut blockers = 0;
        for _ in 0..30 {
            let diagnosis = ward.run(1).diagnose();
            let mut findings = [&diagnosis.finding].into_iter().chain(&diagnosis.also);
            assert_eq!(findings.any(|it| it.cause == Cause::BlockedLane), poison.is_some(), "{diagnosis:#?}");
            blockers += usize::from(ward.hosts[0].engine.figures().blocker.is_some());
        }
        assert!(blockers > 0, "no message had a long run of failures");
    }
}

#[test]
fn one_busy_key_is_a_hot_key() {
    let mut ward = calm(2);
    ward.key = |number| if number % 10 == 0 { number } else { 1 };
    let diagnosis = ward.run(20).expect(Cause::HotKey);
    assert!(diagnosis.finding.evidence[0].contains("orders/1"), "{diagnosis:#?}");
    assert_eq!(diagnosis.also, []);
}

#[test]
fn one_busy_partition_is_a_hot_partition() {
    let mut ordered = Ward::with(1, 4, 8, |settings| settings.ordering = Ordering::Partition);
    let mut shared = Ward::new(4, 4, 1);
    for ward in [&mut ordered, &mut shared] {
        ward.key = |number| if number % 10 == 0 { number } else { number * 4 + 3 };
        assert!(ward.run(20).expect(Cause::HotPartition).finding.evidence[0].contains("orders/3"));
    }
}

#[test]
fn one_message_that_fails_or_hangs_blocks_its_lane() {
    for (time, verdict) in [(20 * MS, retry()), (3600 * SECOND, Verdict::Done)] {
        let mut ward = Ward::new(1, 4, 8);
        ward.key = |number| number % 100;
        ward.handler = Box::new(move |_, number| match number {
            1001 => (waits(time), verdict.clone()),
            _ => (waits(20 * MS), Verdict::Done),
        });
        let diagnosis = ward.run(20).expect(Cause::BlockedLane);
        assert!(diagnosis.finding.evidence[0].starts_with("orders/1 at offset 250"), "{diagnosis:#?}");
    }
}

#[test]
fn a_stuck_message_on_a_quiet_topic_is_no_backlog_and_holds_no_producer_back() {
    for (keys, stuck_ones) in [(u64::MAX, 3..4), (5, 3..4), (5, 3..5)] {
        let mut ward = Ward::new(1, 1, 8);
        ward.produced_per_second = 0;
        ward.key = if keys == 5 { |number| number % 5 } else { |number| number };
        let stuck = Verdict::Unavailable { reason: Reason::plain("503"), after: None };
        ward.handler = Box::new(move |_, number| {
            (waits(5 * MS), if stuck_ones.contains(&number) { stuck.clone() } else { Verdict::Done })
        });
        for _ in 0..45 {
            ward.produce(1);
            let diagnosis = ward.run(2).diagnose();
            assert!(diagnosis.outlook.is_none() && diagnosis.also.is_empty(), "{diagnosis:#?}");
            assert_ne!(diagnosis.wants_hosts(), Some(true), "{diagnosis:#?}");
        }
        ward.expect(Cause::BlockedLane);
    }
}

#[test]
fn a_message_that_has_just_begun_to_fail_hides_none_that_has_been_stuck_for_long() {
    let mut ward = Ward::new(1, 2, 8);
    (ward.produced_per_second, ward.key) = (0, |number| number);
    let stuck = Verdict::Unavailable { reason: Reason::plain("503"), after: None };
    ward.handler = Box::new(move |_, number| {
        (waits(5 * MS), if [2, 41].contains(&number) { stuck.clone() } else { Verdict::Done })
    });
    for second in 0..70 {
        ward.produce(1);
        ward.run(1);
        if second >= 30 {
            ward.expect(Cause::BlockedLane);
        }
    }
}

#[test]
fn a_parked_key_is_a_blocked_lane_and_neither_a_slow_broker_nor_a_backlog_that_will_clear() {
    let mut ward = Ward::with(1, 1, 64, |settings| settings.window.messages = 400);
    ward.key = |number| if number % 10 < 3 { 0 } else { number };
    ward.produced_per_second = 1000;
    let stuck = Verdict::Unavailable { reason: Reason::plain("503"), after: None };
    ward.handler = Box::new(move |_, number| {
        (waits(5 * MS), if number % 10 < 3 { stuck.clone() } else { Verdict::Done })
    });
    let diagnosis = ward.run(20).expect(Cause::BlockedLane);
    assert!(diagnosis.finding.evidence[2].contains("parked"), "{diagnosis:#?}");
    assert!(diagnosis.finding.what_to_do.contains("--partition 0 --offset 0 --dead-letter"));
    assert!(diagnosis.also.is_empty() && diagnosis.outlook.is_none(), "{diagnosis:#?}");
}

#[test]
fn a_tenants_rate_is_a_rate_limit_and_no_hot_key() {
    let mut ward = calm(1);
    ward.key = |number| number % 50;
    let rule = weir_core::FairRule {
        by: "header:tenant".parse().unwrap(),
        weights: [].into(),
        rate: Some(5.0),
        rates: [].into(),
    };
    ward.steer(|steering| steering.fair = Some(rule));
    let diagnosis = ward.run(20).expect(Cause::RateLimit);
    assert!(
        diagnosis.finding.what_to_do.contains("fair.rate") && diagnosis.also.is_empty(),
        "{diagnosis:#?}"
    );
}

#[test]
fn too_few_calls_are_the_ceiling_and_producers_get_a_rate_that_clears_the_backlog() {
    let mut ward = Ward::new(1, 4, 2);
    ward.handler = taking(50 * MS);
    let diagnosis = ward.run(20).expect(Cause::ConcurrencyCeiling);
    assert!(diagnosis.finding.what_to_do.contains("weir set orders --concurrency 6"), "{diagnosis:#?}");
    let outlook = diagnosis.outlook.unwrap();
    assert!(outlook.never_clears && diagnosis.figures.catch_up.is_none());
    ward.produced_per_second = outlook.hold_producers_to.unwrap().round() as u64;
    assert_eq!(ward.produced_per_second, 32);
    ward.run(200).expect(Cause::Healthy);
}

#[test]
fn the_sql_pool_bounds_the_suggested_concurrency_only_while_calls_wait_for_it() {
    let suggested = |wait_ms, cause| {
        let mut ward = Ward::new(1, 4, 2);
        (ward.handler, ward.sql_pools) = (taking(500 * MS), vec![PoolFigures { max: 2, in_use: 1, wait_ms }]);
        let suggested = ward.run(20).expect(cause).suggested.unwrap();
        (suggested.concurrency, suggested.held_by_sql_pool)
    };
    assert!(matches!(suggested(0.0, Cause::ConcurrencyCeiling), (20.., false)));
    assert_eq!(suggested(200.0, Cause::SqlPool), (2, true));
}

#[test]
fn a_handler_that_computes_is_bound_by_cpu() {
    let mut ward = Ward::new(1, 4, 2);
    let timing = Timing { whole: 50 * MS, computing: 50 * MS, ..Timing::default() };
    ward.handler = Box::new(move |_, _| (timing, Verdict::Done));
    assert_eq!(ward.run(20).expect(Cause::Cpu).also, []);
}

#[test]
fn hosts_without_partitions_are_too_many() {
    Ward::new(3, 2, 8).run(20).expect(Cause::MoreHostsThanPartitions);
}

#[test]
fn partitions_that_keep_moving_are_churn_until_they_settle() {
    let mut ward = calm(2);
    for _ in 0..3 {
        ward.hosts[0].engine.lose(&[Epoch(0)]);
        ward.run(2).assign(0);
        ward.run(5);
    }
    ward.expect(Cause::RebalanceChurn);
    ward.run(60).expect(Cause::Healthy);
}

#[test]
fn silent_hosts_or_hosts_that_do_not_join_in_time_are_no_live_consumer() {
    let mut ward = calm(2);
    ward.hosts.iter_mut().for_each(|host| host.silent = true);
    ward.run(6).expect(Cause::NoLiveConsumer);

    let mut ward = Ward::new(1, 1, 8);
    ward.hosts[0].engine.lose(&[Epoch(0)]);
    assert_eq!(ward.run(50).expect(Cause::Joining).figures.lag, None);
    ward.run(80).expect(Cause::NoLiveConsumer);
}

#[test]
fn one_host_that_is_silent_or_finishes_nothing_is_stalled() {
    let (mut silent, mut hung) = (calm(2), calm(2));
    silent.hosts[1].silent = true;
    hung.handler =
        Box::new(|host, _| (waits(if host == 1 { 3600 * SECOND } else { 20 * MS }), Verdict::Done));
    for ward in [&mut silent, &mut hung] {
        assert!(ward.run(15).expect(Cause::StalledHost).finding.evidence[0].starts_with("host-1"));
    }
}

#[test]
fn the_broker_is_blamed_by_its_queries() {
    let mut ward = calm(1);
    let fine = BrokerHealth { latency_seconds: Some(0.02), commit_failures: Some(0.0), disk_use: Some(0.4) };
    for (health, cause) in [
        (fine, Cause::Healthy),
        (BrokerHealth { latency_seconds: Some(2.0), ..fine }, Cause::SlowBroker),
        (BrokerHealth { commit_failures: Some(0.5), ..fine }, Cause::FailingCommits),
        (BrokerHealth { disk_use: Some(0.93), ..fine }, Cause::FillingDisk),
    ] {
        ward.broker = health;
        ward.expect(cause);
    }
}

#[test]
fn the_broker_is_blamed_by_what_a_host_sees_of_it() {
    let mut ward = calm(1);
    ward.commits_work = false;
    ward.run(3).expect(Cause::FailingCommits);
    (ward.commits_work, ward.fetch_gap) = (true, Some(40));
    ward.run(20).expect(Cause::SlowBroker);
}

#[test]
fn a_group_that_grew_and_still_falls_behind_is_told_to_stop_growing() {
    let mut ward = calm(2);
    ward.advice.scaled_out_recently = true;
    ward.expect(Cause::Healthy);
    ward.handler = taking(400 * MS);
    let diagnosis = ward.run(20).expect(Cause::ScaledOutAndLagging);
    assert_eq!(diagnosis.also[0].cause, Cause::SlowDownstream);
}

#[test]
fn a_backlog_is_planned_only_if_it_clears_within_the_sla_and_the_retention() {
    for (backlog, retention, cause) in [
        (30_000, None, Cause::PlannedBacklog),
        (30_000, Some(60 * SECOND), Cause::ConcurrencyCeiling),
        (150_000, None, Cause::ConcurrencyCeiling),
    ] {
        let mut ward = Ward::new(1, 4, 8);
        ward.hosts[0].engine.set_retention(retention);
        ward.produce(backlog);
        let outlook = ward.run(15).expect(cause).outlook.unwrap();
        assert_eq!((outlook.within_sla, outlook.within_retention), (backlog == 30_000, retention.is_none()));
        assert_eq!(outlook.hold_producers_to, None);
    }
}

#[test]
fn an_operators_own_override_is_named() {
    let mut ward = calm(1);
    ward.steer(|steering| steering.rate = Some(20.0));
    ward.run(20).expect(Cause::RateLimit);
    ward.steer(|steering| steering.paused = true);
    ward.run(20).expect(Cause::Paused);
}

#[test]
fn a_backlog_behind_a_rate_is_planned_only_if_someone_chose_the_rate() {
    let mut ward = Ward::new(1, 4, 8);
    ward.steer(|steering| (steering.flow.auto_rate, steering.capacity) = (Some(600 * SECOND), Some(250.0)));
    ward.produce(10_000);
    let diagnosis = ward.run(15).expect(Cause::RateLimit);
    assert!(diagnosis.finding.evidence[0].contains("an automatic rate of 200.0/s"), "{diagnosis:#?}");
    assert!(diagnosis.outlook.unwrap().within_sla);

    ward.steer(|steering| steering.rate = Some(200.0));
    assert_eq!(ward.run(5).expect(Cause::PlannedBacklog).also[0].cause, Cause::RateLimit);
}

#[test]
fn one_burst_brings_no_rate_to_hold_producers_to() {
    let mut ward = calm(1);
    ward.produce(10_000);
    for _ in 0..40 {
        assert_eq!(ward.run(1).diagnose().outlook.and_then(|outlook| outlook.hold_producers_to), None);
    }
}

#[test]
fn the_rate_to_hold_producers_to_outlasts_their_pauses() {
    let mut ward = calm(1);
    ward.produced_per_second = 700;
    ward.run(30);
    for second in 0..60 {
        ward.produced_per_second = if second % 20 < 6 { 0 } else { 700 };
        let rate = ward.run(1).diagnose().outlook.unwrap().hold_producers_to;
        assert!(rate.is_some_and(|rate| (300.0..330.0).contains(&rate)), "{rate:?} at {second}");
    }
}

#[test]
fn a_backlog_behind_what_may_be_the_start_of_an_outage_is_not_called_healthy() {
    let mut ward = Ward::new(1, 1, 8);
    ward.run(30);
    let mut figures = ward.hosts[0].engine.figures().clone();
    (figures.flow.lag, figures.flow.oldest_age) = (1000, 600 * SECOND);
    (figures.failing, figures.parked, figures.parked_behind_failures) = (4, 990, 990);
    figures.stall = Some(Stall { failing: 4, failing_for: 2 * SECOND, ..Stall::default() });
    figures.blocker = Some(Blocker { behind: 990, reason: Some("trap".into()), ..Blocker::default() });
    let host = HostView { figures, ..HostView::default() };
    let diagnosis = diagnose("orders", &[host], &Advice::default(), BrokerHealth::default());
    assert_eq!(diagnosis.finding.cause, Cause::Measuring);
}

//! What is advised fits the pipeline, agrees with itself, and ends with its cause.

use weir_core::{Level, PriorityRule, Reason};
use weir_engine::Verdict;
use weir_insight::{
    Advice,
    doctor::{Action, Cause},
    playbook::Sign,
};

use crate::ward::{MS, SECOND, Ward, taking, waits};

fn calm() -> Ward {
    let mut ward = Ward::new(1, 4, 8);
    ward.run(30).expect(Cause::Healthy);
    ward
}

fn in_trouble() -> Advice {
    Advice {
        level: Level::Orange,
        sign: Some(Sign::WillMissSla),
        replicas: 4,
        usual_replicas: Some(1),
        partitions: Some(6),
        ..Advice::default()
    }
}

fn answering(verdict: Verdict) -> crate::ward::Handler {
    Box::new(move |_, _| (waits(5 * MS), verdict.clone()))
}

#[test]
fn a_release_that_rejects_is_blamed_until_it_is_rolled_back() {
    let mut ward = calm();
    ward.swap_handler(Some("v2 by ada"));
    ward.handler = answering(Verdict::Reject { reason: Reason::plain("bad"), reached_downstream: false });
    let diagnosis = ward.run(3).expect(Cause::Rejecting);
    assert_eq!((diagnosis.level, diagnosis.finding.action), (Level::Orange, Some(Action::Rollback)));
    assert!(diagnosis.finding.evidence[1].contains("v2 by ada"));

    ward.produced_per_second = 0;
    ward.run(1).swap_handler(None);
    ward.run(1).expect(Cause::Healthy);
}

#[test]
fn a_swap_that_has_worked_is_not_blamed_for_an_outage() {
    let mut ward = calm();
    ward.swap_handler(Some("v2"));
    ward.run(30).handler = answering(Verdict::Unavailable { reason: Reason::plain("HTTP 502"), after: None });
    let finding = ward.run(6).expect(Cause::DownstreamDown).finding;
    assert!(finding.action.is_none() && finding.evidence[0].contains("HTTP 502"), "{finding:#?}");
}

#[test]
fn an_outage_ends_without_a_wrong_word_or_any_advice_to_grow() {
    for hangs in [false, true] {
        let mut ward = calm();
        (ward.key, ward.timeout) = (|number| number % 50, 30 * SECOND);
        let down = answering(Verdict::Unavailable { reason: Reason::plain("HTTP 502"), after: None });
        ward.handler = if hangs { taking(3600 * SECOND) } else { down };
        for second in 0..120 {
            if second == 40 {
                ward.handler = taking(20 * MS);
            }
            let diagnosis = ward.run(1).diagnose();
            let fits = |cause| {
                matches!(
                    cause,
                    Cause::Healthy | Cause::Measuring | Cause::DownstreamDown | Cause::PlannedBacklog
                )
            };
            assert!(diagnosis.findings().all(|finding| fits(finding.cause)), "at {second}: {diagnosis:#?}");
            let advice = diagnosis.temper(&in_trouble());
            assert_eq!((advice.replicas, advice.partitions), (1, None), "at {second}");
        }
        let advice = ward.expect(Cause::Healthy).temper(&in_trouble());
        assert_eq!((advice.level, advice.sign), (Level::Green, None));
    }
}

#[test]
fn hosts_are_advised_only_where_they_help_and_partitions_only_once_the_lag_keeps_growing() {
    let mut ward = calm();
    ward.produced_per_second = 1000;
    let advice = ward.run(9).expect(Cause::ProducerSurge).temper(&in_trouble());
    assert_eq!((advice.replicas, advice.partitions), (4, None));
    assert_eq!(ward.run(20).diagnose().temper(&in_trouble()).partitions, Some(6));

    ward.handler = taking(400 * MS);
    let advice = ward.run(20).expect(Cause::SlowDownstream).temper(&in_trouble());
    assert_eq!((advice.replicas, advice.partitions), (1, None));
}

#[test]
fn relief_is_offered_only_where_the_pipeline_can_give_it() {
    let mut ward = calm();
    ward.handler = taking(400 * MS);
    assert_eq!(ward.run(30).expect(Cause::SlowDownstream).finding.action, None);
    let rule =
        PriorityRule { from: "header:class".parse().unwrap(), default: Default::default(), map: [].into() };
    ward.steer(|steering| steering.priority = Some(rule));
    assert_eq!(ward.run(2).diagnose().finding.action, Some(Action::Shed));
    ward.steer(|steering| steering.has_degraded_handler = true);
    assert_eq!(ward.run(2).diagnose().finding.action, Some(Action::Degrade));
}

#[test]
fn traffic_that_begins_after_an_idle_start_is_no_surge() {
    let mut ward = Ward::new(1, 4, 2);
    (ward.produced_per_second, ward.handler) = (0, taking(50 * MS));
    ward.run(20).produced_per_second = 60;
    for _ in 0..60 {
        assert!(ward.run(1).diagnose().findings().all(|finding| finding.cause != Cause::ProducerSurge));
    }
    ward.expect(Cause::ConcurrencyCeiling);
}

#[test]
fn a_producer_whose_transactions_are_always_long_is_named_once_at_most() {
    let mut ward = calm();
    ward.set_transaction(0, true);
    let diagnosis = ward.run(40).expect(Cause::OpenTransaction);
    assert!(diagnosis.figures.lag >= Some(1000) && diagnosis.level == Level::Orange, "{diagnosis:#?}");
    for _ in 0..3 {
        ward.set_transaction(0, true);
        assert!((0..40).all(|_| ward.run(1).diagnose().finding.cause != Cause::OpenTransaction));
    }
}

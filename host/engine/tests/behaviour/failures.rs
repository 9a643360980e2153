//! Retries, poison and outages.

use weir_core::{side::SideTopic, *};
use weir_engine::*;

use crate::rig::*;

fn poison_at(poison: i64) -> impl Fn(&Delivery) -> Verdict {
    move |delivery| if offset(delivery) == poison { retry() } else { Verdict::Done }
}

#[test]
fn a_retry_holds_up_its_own_key_only_and_takes_no_permit() {
    let mut rig = Rig::new();
    rig.steer(|steering| steering.concurrency = 1);
    rig.feed(["a", "a", "b", "b"].map(key));
    assert_eq!(rig.serve(10 * SECOND, poison_at(0)), [0, 2, 3, 0, 0, 1]);
    assert_eq!(rig.copies, [(SideTopic::DeadLetters, 0, "500".to_owned())]);
    assert_eq!(rig.commit, Checkpoint::at(Offset(4)));
}

#[test]
fn null_keys_run_side_by_side() {
    let mut rig = Rig::new();
    rig.feed(vec![Record::default(); 3]);
    assert_eq!(offsets(&rig.calls()), [0, 1, 2]);
}

#[test]
fn a_held_message_keeps_its_lane_pins_the_commit_and_is_named() {
    let mut rig = Rig::with(Batching::Single, |settings| settings.retry.exhausted = Exhausted::Hold);
    rig.feed(["a", "a", "b"].map(key));
    assert_eq!(rig.serve(3600 * SECOND, poison_at(0)), [0, 2, 0, 0]);
    assert_eq!(
        rig.commit,
        Checkpoint { next: Offset(0), finished: vec![Offset(2)..Offset(3)], cut: None, parking: None }
    );
    let status = rig.status();
    assert_eq!((status.lag, status.stuck[0].message.position), (2, Some((0, Offset(0)))));
    assert!(rig.copies.is_empty());
}

#[test]
fn a_lone_failing_message_is_dead_lettered_only_after_patience() {
    let mut rig = Rig::new();
    rig.feed([key("a")]);
    rig.serve(299 * SECOND, poison_at(0));
    assert!(rig.copies.is_empty());
    assert!(matches!(rig.notices[0], Notice::Unproven { .. }));
    rig.serve(32 * SECOND, poison_at(0));
    assert_eq!(rig.copies.len(), 1);
}

#[test]
fn an_outage_dead_letters_nothing_and_is_probed_gently() {
    for (messages, failure) in [(2, retry()), (2, unavailable()), (5000, retry()), (5000, unavailable())] {
        let mut rig = Rig::new();
        rig.feed((0..messages).map(key));
        let tried = rig.serve(120 * SECOND, |_| failure.clone());
        assert!(tried.len() < 300, "{} calls in the outage", tried.len());
        rig.serve(31 * SECOND, |_| Verdict::Done);
        assert!(rig.copies.is_empty());
        assert_eq!(rig.commit, Checkpoint::at(Offset(messages)));
    }
}

#[test]
fn a_success_at_the_start_of_an_outage_does_not_convict_those_that_failed_before_it() {
    let mut rig = Rig::new();
    rig.feed((0..3).map(key));
    let calls = rig.calls();
    rig.settle(&calls[0], retry());
    rig.settle(&calls[1], Verdict::Done);
    rig.settle(&calls[2], retry());
    rig.serve(120 * SECOND, |_| retry());
    assert!(rig.copies.is_empty());
}

#[test]
fn recovery_starts_slowly() {
    let mut rig = Rig::new();
    rig.feed((0..1000).map(key));
    rig.serve(10 * SECOND, |_| unavailable());
    assert_eq!(rig.status().breaker, BreakerState::Open);
    rig.now += SECOND;
    let probes = rig.calls();
    assert_eq!(probes.len(), 1);
    rig.settle(&probes[0], Verdict::Done);
    assert_eq!(rig.calls().len(), 4);
}

#[test]
fn a_long_run_of_poison_does_not_hide_the_healthy_messages_behind_it() {
    let mut rig = Rig::new();
    rig.feed((0..2000).map(key));
    rig.serve(60 * SECOND, |delivery| if offset(delivery) < 1000 { retry() } else { Verdict::Done });
    assert_eq!(rig.status().counters.done, 1000);
}

#[test]
fn a_message_without_its_id_is_rejected_with_that_reason() {
    let mut rig = Rig::with(Batching::Single, |settings| settings.id_source = "header:id".parse().unwrap());
    let with_id = |id| Record { headers: vec![Header::text("id", id)], ..key("a") };
    rig.feed([key("a"), with_id(""), with_id("1")]);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [2]);
    assert_eq!(rig.copies.len(), 2);
    assert!(rig.copies[0].2.contains("no idempotency id at header:id"));
}

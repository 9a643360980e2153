//! A dead letter needs evidence that the downstream works, whatever it answers and for however long.

use std::time::Duration;

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

fn poison_below(end: i64, failure: Verdict) -> impl Fn(&Delivery) -> Verdict {
    move |delivery| if offset(delivery) < end { failure.clone() } else { Verdict::Done }
}

fn fed(messages: i64) -> Rig {
    let mut rig = Rig::new();
    rig.feed((0..messages).map(key));
    rig
}

#[test]
fn a_downstream_that_rejects_everything_makes_a_hundred_dead_letters_however_long_it_does() {
    let mut rig = fed(5000);
    let tried = rig.serve(1000 * SECOND, |_| not_found());
    assert_eq!((rig.copies.len(), rig.status().breaker), (100, BreakerState::Open));
    assert!(tried.len() <= 5000 + 1000, "{} calls", tried.len());
    assert!(matches!(&rig.notices[0], Notice::BreakerOpened { reason } if reason.class() == "404"));

    rig.serve(2 * SECOND, |_| Verdict::Done);
    assert_eq!((rig.copies.len(), rig.status().counters.done), (100, 4900));
    assert_eq!(rig.status().breaker, BreakerState::Closed);
}

#[test]
fn successes_that_were_under_way_when_the_rejects_began_prove_nothing() {
    let mut rig = fed(5000);
    for slow in rig.calls().into_iter().take(64).collect::<Vec<_>>() {
        rig.settle(&slow, Verdict::Done);
        for _ in 0..30 {
            rig.calls().iter().for_each(|call| rig.settle(call, not_found()));
        }
    }
    rig.serve(60 * SECOND, |_| not_found());
    assert_eq!(rig.copies.len(), 100);
}

#[test]
fn an_outage_that_comes_back_does_not_take_what_the_first_one_held() {
    for (failure, bound) in [(not_found(), 100), (retry(), 0)] {
        let mut rig = fed(5000);
        for spell in 1..=8 {
            rig.serve(400 * SECOND, |_| failure.clone());
            assert!(rig.copies.len() <= bound * spell, "{} after {spell} of {failure:?}", rig.copies.len());
            let done = rig.status().counters.done;
            while rig.status().counters.done < done + 200 {
                rig.now += SECOND / 10;
                rig.calls().iter().for_each(|call| rig.settle(call, Verdict::Done));
            }
        }
    }
}

#[test]
fn a_thousand_poison_messages_in_a_row_clear_by_themselves_even_with_one_sound_one_behind() {
    let mut rig = fed(1001);
    rig.serve(5 * SECOND, poison_below(1000, not_found()));
    assert_eq!((rig.copies.len(), rig.commit.next), (1000, Offset(1001)));
}

#[test]
fn rejects_among_successes_all_clear_even_if_no_call_begins_after_them() {
    let mut rig = fed(2000);
    rig.steer(|steering| steering.concurrency = 2000);
    let verdict = |delivery: &Delivery| if offset(delivery) % 5 == 0 { not_found() } else { Verdict::Done };
    rig.serve(5 * SECOND, verdict);
    assert_eq!((rig.copies.len(), rig.commit.next), (400, Offset(2000)));
    assert!(rig.notices.is_empty(), "{:?}", rig.notices);
}

#[test]
fn rejects_that_reach_no_downstream_are_dead_letters_at_once() {
    let mut rig = fed(1000);
    rig.serve(Duration::ZERO, |_| Verdict::Reject {
        reason: Reason::plain("bad"),
        reached_downstream: false,
    });
    assert_eq!(rig.copies.len(), 1000);
}

#[test]
fn a_window_of_poison_is_named_and_an_operator_can_accept_it_once() {
    for failure in [not_found(), retry()] {
        let mut rig = fed(300);
        rig.serve(400 * SECOND, |_| failure.clone());
        let waiting = rig.status().all_failing.unwrap();
        assert_eq!(Some(&waiting.reason), failure.reason());

        rig.steer(|steering| steering.accepted_at_ms = Some(1));
        rig.serve(90 * SECOND, |_| failure.clone());
        assert_eq!((rig.copies.len(), rig.status().breaker), (300, BreakerState::Closed));
        assert!(rig.status().all_failing.is_none());

        rig.feed((0..1000).map(key));
        rig.serve(400 * SECOND, |_| failure.clone());
        assert!(rig.copies.len() <= 300 + 100, "{}", rig.copies.len());
    }
}

#[test]
fn unavailable_makes_no_dead_letter_while_others_succeed_nor_can_it_be_accepted() {
    let mut rig = fed(10);
    for second in 0..900 {
        rig.feed([key("healthy")]);
        rig.steer(|steering| steering.accepted_at_ms = Some(second));
        rig.serve(SECOND, poison_below(10, unavailable()));
    }
    assert_eq!((rig.copies.len(), rig.status().counters.done), (0, 900));
}

#[test]
fn patience_gives_up_on_three_lone_messages_and_then_the_breaker_opens() {
    let mut rig = Rig::new();
    rig.feed(["a"; 50].map(key));
    rig.serve(7200 * SECOND, |_| retry());
    assert_eq!((rig.copies.len(), rig.status().breaker), (3, BreakerState::Open));
    rig.serve(60 * SECOND, |_| Verdict::Done);
    assert_eq!(rig.status().counters.done, 47);
}

#[test]
fn an_open_breaker_spends_no_attempt_past_patience() {
    let mut rig = fed(20);
    rig.serve(7200 * SECOND, |_| retry());
    assert!(rig.copies.is_empty());
}

fn contacts(requests: &[(Target, bool)]) -> Contacts {
    let mut contacts = Contacts::default();
    for &(target, works) in requests {
        contacts.reach(target);
        if works { contacts.succeed(target) } else { contacts.fail(target) }
    }
    contacts
}

/// Every other message is done with these contacts. The rest fail at the first grant.
fn half_fail(rig: &mut Rig, seconds: i64, failure: &Verdict, success: Contacts) {
    for _ in 0..seconds {
        rig.feed(vec![Record::default(); 4]);
        rig.now += SECOND;
        for call in rig.calls() {
            let fails = offset(&call.deliveries[0]) % 2 == 1;
            let failed = contacts(&[(Target::sql(false), true), (Target::http(0, true), false)]);
            rig.engine.contacted(call.id, if fails { failed } else { success });
            rig.settle(&call, if fails { failure.clone() } else { Verdict::Done });
        }
    }
}

#[test]
fn only_an_answer_from_the_downstream_that_fails_is_evidence() {
    let trap = Verdict::Faulted { reason: Reason::plain("trap") };
    for (failure, bound) in [(not_found(), 100), (retry(), 0), (trap, 0)] {
        for requests in [
            &[][..],
            &[(Target::http(0, true), false)],
            &[(Target::http(0, false), true)],
            &[(Target::sql(true), true), (Target::http(1, true), true)],
        ] {
            let mut rig = Rig::new();
            half_fail(&mut rig, 400, &failure, contacts(requests));
            assert_eq!(rig.copies.len(), bound, "{failure:?} beside {requests:?}");
            assert!(rig.status().all_failing.is_some());

            rig.steer(|steering| steering.accepted_at_ms = Some(1));
            half_fail(&mut rig, 150, &failure, contacts(requests));
            assert!((800..=900).contains(&rig.copies.len()), "{} accepted", rig.copies.len());
        }
        let mut rig = Rig::new();
        half_fail(&mut rig, 400, &failure, contacts(&[(Target::http(0, true), true)]));
        assert!(rig.copies.len() > 750, "{} of the poison", rig.copies.len());
    }
}

#[test]
fn one_slow_success_does_not_convict_a_burst_that_met_an_outage() {
    let mut rig = fed(60);
    let calls = rig.calls();
    calls[1..].iter().for_each(|call| rig.settle(call, retry()));
    rig.serve(2 * SECOND, |_| retry());
    rig.settle(&calls[0], Verdict::Done);
    rig.serve(290 * SECOND, |_| retry());
    assert!(rig.copies.is_empty());
    rig.serve(3600 * SECOND, |_| retry());
    assert_eq!(rig.copies.len(), 3);
}

#[test]
fn the_handler_stands_in_for_a_degraded_handler_that_rejects_everything() {
    let mut rig = Rig::new();
    rig.steer(|steering| {
        (steering.priority, steering.has_degraded_handler, steering.mode) =
            (crate::policies::by_header(), true, Some(Mode::Degraded));
    });
    rig.feed((0..1000).map(|number| crate::policies::classed("normal", number)));
    rig.serve_routes(
        60 * SECOND,
        |route, _| if route == Route::Degraded { not_found() } else { Verdict::Done },
    );
    assert_eq!((rig.copies.len(), rig.status().counters.done), (100, 900));
}

#[test]
fn a_delay_of_zero_leaves_the_backoff_in_force() {
    let mut rig = fed(1);
    let after = Some(Duration::ZERO);
    let tried = rig.serve(10 * SECOND, |_| Verdict::Unavailable { reason: Reason::plain("503"), after });
    assert!(tried.len() <= 7, "{} calls", tried.len());
}

#[test]
fn an_eviction_costs_no_attempt() {
    let mut rig = fed(1);
    for _ in 0..20 {
        let call = rig.calls().remove(0);
        assert_eq!(call.deliveries[0].attempt, 1);
        rig.settle(&call, Verdict::Evicted);
    }
    assert_eq!((rig.status().counters.failures, rig.status().counters.evicted), (0, 20));
}

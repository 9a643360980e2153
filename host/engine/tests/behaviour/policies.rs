//! Shedding, deferral and collapse.

use weir_core::{side::SideTopic, *};
use weir_engine::*;

use crate::rig::*;

pub fn classed(class: &str, name: impl ToString) -> Record {
    Record { headers: vec![Header::text("class", class)], ..key(name) }
}

pub fn by_header() -> Option<PriorityRule> {
    let map = [("vip".to_owned(), Priority::Critical), ("bulk-*".to_owned(), Priority::Background)].into();
    Some(PriorityRule { from: "header:class".parse().unwrap(), default: Priority::Normal, map })
}

fn drop_all(_: &Pressure, _: &Message) -> Decision {
    Decision::Drop { reason: Reason::plain("shed") }
}

fn with_policy(mut rig: Rig, policy: fn(&Pressure, &Message) -> Decision) -> Rig {
    rig.policy = policy;
    rig.steer(|steering| (steering.priority, steering.has_policy) = (by_header(), true));
    rig
}

/// Puts a message into the deferred topic of its class, as deferred at `at_ms`.
fn come_back(rig: &mut Rig, class: Priority, offset: i64, at_ms: i64) {
    let epoch = Epoch(10 + class as u64);
    if offset == 0 {
        rig.assign(epoch, Some(SideTopic::Deferred(class)));
    }
    let record = Record { offset: Offset(offset), timestamp_ms: at_ms, ..classed(class.name(), offset) };
    rig.engine.admit(epoch, [record], rig.now);
}

#[test]
fn classes_come_from_names_the_map_and_the_default() {
    let class = |value| PriorityRule::classify(by_header().as_ref(), &classed(value, "a"));
    assert_eq!(["vip", " Important", "odd", "bulk-7"].map(class), Priority::ALL);
    assert_eq!(PriorityRule::classify(None, &classed("background", "a")), Priority::Critical);
}

#[test]
fn critical_messages_go_first_and_no_class_starves() {
    let mut rig = Rig::new();
    rig.steer(|steering| (steering.priority, steering.concurrency) = (by_header(), 1));
    rig.feed([classed("background", "b")]);
    rig.feed((0..500).map(|number| classed("critical", number)));
    let place = rig.serve(SECOND, |_| Verdict::Done).iter().position(|offset| *offset == 0);
    assert_eq!(place, Some(64));
}

#[test]
fn a_policy_that_drops_everything_drops_no_critical_message() {
    let mut rig = with_policy(Rig::new(), drop_all);
    rig.feed(["normal", "critical", "background", "vip"].map(|class| classed(class, "a")));
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [1, 3]);
    assert_eq!(rig.drops, [(DropCause::Policy, 0), (DropCause::Policy, 2)]);
    assert_eq!(rig.commit, Checkpoint::at(Offset(4)));
}

#[test]
fn shedding_works_while_every_call_hangs() {
    let drop_late = |pressure: &Pressure, message: &Message| match pressure.now_ms - message.timestamp_ms {
        ..2000 => Decision::Run,
        _ => drop_all(pressure, message),
    };
    let mut rig = with_policy(Rig::new(), drop_late);
    rig.feed((0..100).map(|number| classed("normal", number)));
    assert_eq!(rig.calls().len(), 64);
    rig.serve(4 * SECOND, |_| unreachable!());
    assert_eq!(rig.drops.len(), 36);
}

#[test]
fn what_is_not_allowed_means_run() {
    let policies: [fn(&Pressure, &Message) -> Decision; 3] = [
        |_, _| Decision::Defer(None),
        |_, _| Decision::RunDegraded,
        |_, _| Decision::Rewrite(vec![0; 9000].into()),
    ];
    for policy in policies {
        let mut rig = with_policy(Rig::new(), policy);
        rig.feed([classed("normal", "a")]);
        let call = rig.calls().remove(0);
        assert_eq!((call.route, &call.deliveries[0].message.record.payload), (Route::Handler, &None));
    }
}

#[test]
fn a_policy_that_hangs_is_left_out_for_a_while() {
    let mut rig = with_policy(Rig::new(), drop_all);
    rig.feed((0..2000).map(|number| classed("normal", number)));
    while !matches!(rig.engine.poll_action(rig.now), Some(Action::Review(_))) {}
    rig.now += SECOND;
    rig.engine.evaluated(None, rig.now);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done).len(), 2000);
}

#[test]
fn deferred_messages_return_by_class_once_the_pressure_is_gone() {
    let mut rig = with_policy(Rig::new(), |_, _| Decision::Defer(None));
    rig.steer(|steering| steering.reorder = true);
    rig.feed([classed("normal", "a")]);
    rig.calls();
    assert_eq!(rig.copies[0].0, SideTopic::Deferred(Priority::Normal));
    come_back(&mut rig, Priority::Background, 0, 0);
    (0..200).for_each(|offset| come_back(&mut rig, Priority::Important, offset, 0));
    assert!(rig.serve(4 * SECOND, |_| Verdict::Done).is_empty());

    rig.now += SECOND;
    let first = rig.calls();
    assert_eq!((first.len(), first[0].deliveries[0].message.priority), (1, Priority::Important));
    rig.now += 60 * SECOND;
    assert_eq!(rig.calls().len(), 31, "half of the permits stay free");
    assert_eq!(rig.copies.len(), 1, "none is deferred again");
}

#[test]
fn a_message_that_its_deferred_topic_will_not_take_runs() {
    let mut rig = with_policy(Rig::new(), |_, _| Decision::Defer(None));
    rig.steer(|steering| steering.reorder = true);
    rig.feed([classed("normal", "a")]);
    while let Some(action) = rig.engine.poll_action(rig.now) {
        match action {
            Action::Review(_) => rig.engine.evaluated(Some(vec![Decision::Defer(None)]), rig.now),
            Action::Copy(copies) => {
                rig.engine.copy_rejected(copies[0].ticket, rig.now);
                break;
            }
            _ => {}
        }
    }
    assert_eq!((rig.serve(SECOND, |_| Verdict::Done), rig.copies.len()), (vec![0], 0));
}

#[test]
fn a_manual_return_takes_what_was_deferred_so_far_and_a_maximum_age_drops_the_rest() {
    let mut rig = Rig::with(Batching::Single, |settings| settings.deferred_max_age = Some(60 * SECOND));
    rig.steer(|steering| (steering.priority, steering.deferred_up_to_ms) = (by_header(), i64::MIN));
    come_back(&mut rig, Priority::Normal, 0, 10);
    come_back(&mut rig, Priority::Normal, 1, 20);
    assert!(rig.serve(30 * SECOND, |_| Verdict::Done).is_empty());
    rig.steer(|steering| steering.deferred_up_to_ms = 15);
    assert_eq!(rig.serve(40 * SECOND, |_| Verdict::Done), [0]);
    assert_eq!(rig.drops, [(DropCause::TooOld, 1)]);
}

#[test]
fn waiting_messages_collapse_into_the_newest_but_never_a_critical_or_running_one() {
    let field = Some("header:class".parse().unwrap());
    for (field, survivors) in [(None, vec![0, 2, 5]), (field, vec![0, 2, 4, 5])] {
        let mut rig =
            Rig::with(Batching::Single, |settings| settings.keep_latest = Some(KeepLatest { field }));
        rig.steer(|steering| steering.priority = by_header());
        rig.feed([classed("x", "a")]);
        let running = rig.calls().remove(0);
        rig.feed(["x", "vip", "y", "y", "x"].map(|class| classed(class, "a")));
        rig.settle(&running, Verdict::Done);
        assert_eq!([vec![0], rig.serve(SECOND, |_| Verdict::Done)].concat(), survivors);
        assert_eq!(rig.commit, Checkpoint::at(Offset(6)));
    }
}

#[test]
fn a_deferral_that_the_broker_refuses_is_listed_as_stuck_and_can_be_skipped() {
    let mut rig = with_policy(Rig::new(), |_, _| Decision::Defer(None));
    rig.takes_copies = false;
    rig.steer(|steering| steering.reorder = true);
    rig.feed([classed("normal", "a")]);
    rig.serve(10 * SECOND, |_| unreachable!());
    let stuck = rig.status().stuck.remove(0);
    assert_eq!(stuck.reason.class(), "the broker refuses its copy");

    rig.steer(|steering| steering.skips = vec![skip(stuck.message.id, Offset(0))]);
    rig.serve(10 * SECOND, |_| unreachable!());
    assert_eq!((rig.drops, rig.commit), (vec![(DropCause::Skipped, 0)], Checkpoint::at(Offset(1))));
}

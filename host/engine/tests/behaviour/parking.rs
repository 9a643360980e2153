//! A key that does not move, and classes that keep critical messages out of reach.

use weir_core::{side::SideTopic, *};
use weir_engine::*;

use crate::{logs::*, rig::*};

fn is_stuck(record: &Record) -> bool {
    record.key.as_deref().unwrap().starts_with(b"stuck")
}

fn unless_stuck(record: &Record) -> Verdict {
    if is_stuck(record) { unavailable() } else { Verdict::Done }
}

/// Three in ten have one of the stuck keys.
fn with_stuck_keys(keys: usize, messages: usize) -> Reading {
    let lane = |number: usize| {
        if number % 10 < 3 { format!("stuck{}", number / 10 % keys) } else { (number % 997).to_string() }
    };
    Reading::of((0..messages).map(|number| key(lane(number))))
}

#[test]
fn others_finish_behind_a_stuck_key_whose_messages_come_back_in_order_after_a_crash() {
    let mut reading = with_stuck_keys(1, 30_000);
    reading.run(5 * SECOND, unless_stuck);
    assert_eq!(reading.done.len(), 21_000);
    assert!(reading.most_held <= 1000);

    reading.crash();
    reading.run(SECOND, unless_stuck);
    let status = reading.rig.status();
    assert_eq!(
        (status.lag, status.parked + status.window.messages as u64, reading.rig.commit.next),
        (9000, 9000, Offset(0))
    );
    let head = Behind::Key { id: Some(status.stuck[0].message.id.to_string()) };
    assert_eq!((&status.parked_groups[0].behind, status.stuck[0].parked), (&head, status.parked));

    reading.run(100 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
    assert_eq!(reading.rig.status().parked, 0);
}

#[test]
fn many_stuck_keys_that_are_each_small_hold_up_no_other() {
    let mut reading = with_stuck_keys(60, 30_000);
    reading.run(10 * SECOND, unless_stuck);
    reading.crash();
    reading.run(SECOND, unless_stuck);
    assert_eq!(reading.done.len(), 21_000);
    reading.run(60 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}

#[test]
fn keys_that_come_back_from_far_apart_keep_their_pace_though_the_reader_is_slow_to_move() {
    let lane = |number: usize| format!("stuck{}", number % 2);
    let mut reading = Reading::with_window(4000, (0..40_000).map(|number| key(lane(number))));
    reading.seek = 9 * SECOND / 10;
    reading.run(5 * SECOND, unless_stuck);
    let is_first = |record: &Record| record.offset.0 % 2 == 0;
    reading.run(60 * SECOND, |record| if is_first(record) { Verdict::Done } else { unavailable() });
    reading.run(60 * SECOND, |_| Verdict::Done);
    // A key can finish a hundred in a second.
    let before = reading.done.len();
    reading.run(20 * SECOND, |_| Verdict::Done);
    assert!(reading.done.len() - before >= 3900, "{}", reading.done.len() - before);

    // One that stops again gives its room back.
    reading.produce((0..10_000).map(|number| key(number % 997)));
    reading.run(10 * SECOND, unless_stuck);
    assert_eq!(reading.times(|record| !is_stuck(record)).len(), 10_000);
    reading.run(200 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}

#[test]
fn a_key_that_fills_the_window_alone_is_parked_without_another_messages_success() {
    let mut reading = Reading::of((0..5000).map(|_| key("stuck")).chain([key("other")]));
    reading.run(3 * SECOND, unless_stuck);
    assert_eq!(reading.done.len(), 1);
}

#[test]
fn neither_an_outage_nor_a_backlog_with_few_slow_keys_parks_anything() {
    let mut reading = Reading::of((0..6000).map(|number| key(number % 6)));
    for verdict in [Verdict::Done, unavailable(), retry(), Verdict::Done] {
        for _ in 0..if verdict == Verdict::Done { 8 } else { 80 } {
            reading.run(SECOND / 4, |_| verdict.clone());
            assert_eq!(
                (reading.rig.status().parked, reading.rig.commit.parking.is_some()),
                (0, false),
                "{verdict:?}"
            );
        }
    }
}

#[test]
fn a_stuck_key_that_is_all_an_open_breaker_can_try_is_parked_so_that_others_close_it() {
    let mut reading = Reading::of((0..12_000).map(|_| key("stuck")).chain((0..100).map(key)));
    let other = Epoch(9);
    reading.rig.assign(other, None);
    let records = (0..10).map(|number| Record { offset: Offset(number), ..key(number) });
    reading.rig.engine.admit(other, records, reading.rig.now);
    reading.run(5 * SECOND, |_| unavailable());
    assert_eq!((reading.rig.status().breaker, reading.rig.status().parked), (BreakerState::Open, 0));

    reading.rig.engine.lose(&[other]);
    reading.run(10 * SECOND, unless_stuck);
    assert_eq!((reading.rig.status().breaker, reading.done.len()), (BreakerState::Closed, 100));
    reading.run(150 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}

#[test]
fn a_key_whose_messages_all_become_dead_letters_does_not_lower_the_others_concurrency() {
    let mut reading = Reading::of((0..5000).map(|_| key("stuck")));
    reading.rig.steer(|steering| steering.flow.adaptive = true);
    let limit = reading.rig.status().limit;
    for step in 0..600 {
        reading.produce([key(step)]);
        reading.run(SECOND / 5, |record| if is_stuck(record) { retry() } else { Verdict::Done });
    }
    assert!(
        reading.rig.copies.len() > 100 && reading.rig.status().limit >= limit,
        "{:?}",
        reading.rig.status().limit
    );
}

#[test]
fn a_skip_can_send_the_head_to_the_dead_letters() {
    let mut reading = with_stuck_keys(1, 5000);
    let only_first = |record: &Record| if record.offset == Offset(0) { unavailable() } else { Verdict::Done };
    reading.run(2 * SECOND, only_first);
    let id = reading.rig.status().stuck[0].message.id;
    reading
        .rig
        .steer(|steering| steering.skips = vec![SkipOrder { to_dead_letters: true, ..skip(id, Offset(0)) }]);
    reading.run(20 * SECOND, only_first);
    assert_eq!(
        (reading.done.len(), &reading.rig.copies[..]),
        (4999, &[(SideTopic::DeadLetters, 0, "503".to_owned())][..])
    );
}

#[test]
fn what_retention_deletes_is_parked_no_longer() {
    let mut reading = with_stuck_keys(1, 5000);
    reading.run(2 * SECOND, unless_stuck);
    assert_eq!(reading.rig.engine.expired(FIRST, Offset(0)..Offset(5000), reading.rig.now), 1500);
    reading.run(40 * SECOND, |_| Verdict::Done);
    assert_eq!((reading.rig.status().lag, reading.rig.commit), (0, Checkpoint::at(Offset(5000))));
}

#[test]
fn critical_messages_are_reached_behind_lower_classes_but_do_not_overtake_their_own_key() {
    let backlog = (0..200_000).map(|number| of_tenant("background", number % 5000));
    let mut reading = Reading::of(backlog.chain([of_tenant("critical", "new"), of_tenant("critical", 7)]));
    let rule = PriorityRule { from: by_tenant().by, default: Priority::Normal, map: [].into() };
    reading.rig.steer(|steering| steering.priority = Some(rule));
    reading.run(4 * SECOND, |_| Verdict::Done);
    assert_eq!(reading.times(|record| record.header("tenant") == Some(b"critical")).len(), 1);
    assert_eq!(reading.rig.status().parked_groups[0].behind, Behind::Class { class: Priority::Background });
    reading.run(30 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}

fn on_a_queue() -> (Rig, Epoch) {
    let mut rig = Rig::with(Batching::Single, |settings| settings.window.messages = 1000);
    let (epoch, start) = (Epoch(2), Checkpoint::default());
    rig.engine.lose(&[FIRST]);
    rig.engine.assign(NewPartition {
        epoch,
        topic: "orders".into(),
        number: None,
        side: None,
        start,
        end: Offset(0),
    });
    (rig, epoch)
}

#[test]
fn an_operator_who_accepts_poison_also_accepts_what_a_queue_has_parked() {
    let (mut rig, epoch) = on_a_queue();
    let records =
        |offsets: std::ops::Range<i64>| offsets.map(|at| Record { offset: Offset(at), ..key("stuck") });
    rig.engine.admit(epoch, records(0..600), rig.now);
    rig.serve(400 * SECOND, |_| not_found());
    let parked = rig.shelved[0].messages.len() - 1;
    rig.engine.queue_has_parked(epoch, vec![(fingerprint(b"stuck"), parked as u64)]);

    rig.steer(|steering| steering.accepted_at_ms = Some(1));
    // They come back under new numbers.
    rig.engine.admit(epoch, records(600..600 + parked as i64), rig.now);
    rig.serve(90 * SECOND, |_| not_found());
    assert_eq!(rig.copies.len(), 600);
}

#[test]
fn a_queues_source_gets_the_whole_lane_and_the_window_keeps_the_head() {
    let (mut rig, epoch) = on_a_queue();
    let records = (0..600)
        .map(|offset| Record { offset: Offset(offset), ..key(if offset == 1 { "other" } else { "stuck" }) });
    rig.engine.admit(epoch, records, rig.now);
    rig.serve(SECOND, |delivery| unless_stuck(&delivery.message.record));
    let [ParkKey { messages, .. }] = &rig.shelved[..] else { panic!("{:?}", rig.shelved) };
    assert_eq!(
        (messages.len(), messages[0].record.offset, rig.status().window.messages),
        (599, Offset(0), 1)
    );

    rig.engine.queue_has_parked(epoch, vec![(fingerprint(b"stuck"), 598)]);
    assert_eq!((rig.status().lag, rig.status().stuck[0].parked), (599, 598));
}

#[test]
fn a_degraded_handler_that_failed_and_is_no_longer_used_does_not_keep_a_key_from_being_parked() {
    let mut reading = Reading::of((0..6).map(key));
    reading.rig.steer(|steering| {
        let from = "header:class".parse().unwrap();
        steering.priority = Some(PriorityRule { from, default: Priority::Normal, map: [].into() });
        (steering.has_degraded_handler, steering.mode) = (true, Some(Mode::Degraded));
    });
    reading.run(SECOND / 50, |_| unavailable());
    reading.rig.steer(|steering| (steering.priority, steering.mode) = (None, Some(Mode::Normal)));
    reading.produce(with_stuck_keys(1, 30_000).log);
    reading.run(10 * SECOND, unless_stuck);
    assert_eq!(reading.done.len(), 21_006);
}

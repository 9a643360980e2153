use weir_core::Level::{Green, Orange, Red, Yellow};
use weir_insight::alerts::Kind;

use crate::fleet::{Fleet, INTERVAL};

const DAY: u64 = 86_400;

#[test]
fn an_alert_that_came_and_went_while_the_webhook_was_down_for_a_day_is_sent_and_resolved() {
    let mut fleet = Fleet::of(&["a"]);
    (fleet.webhook_is_down, fleet.level) = (true, Red);
    fleet.run(60);
    fleet.level = Green;
    fleet.run(DAY);
    fleet.webhook_is_down = false;
    assert_eq!(fleet.run(5), [("a", Kind::Level, Red), ("a", Kind::Level, Green)]);
}

#[test]
fn flapping_behind_a_dead_webhook_queues_little_and_loses_no_count() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.webhook_is_down = true;
    for level in [Yellow, Orange, Red, Green].repeat(10) {
        fleet.level = level;
        fleet.host("a").dead_letters += 1;
        fleet.run(2 * INTERVAL);
    }
    fleet.webhook_is_down = false;
    let said = fleet.notices(3 * INTERVAL);
    let levels = said.iter().filter(|(_, notice)| notice.kind == Kind::Level).map(|(_, notice)| notice.level);
    assert_eq!(Vec::from_iter(levels), [Yellow, Orange, Red, Green]);
    assert_eq!(said.iter().filter_map(|(_, notice)| notice.count).sum::<u64>(), 40);
}

#[test]
fn the_next_speaker_sends_what_a_crashed_one_could_not() {
    let mut fleet = Fleet::of(&["a", "b"]);
    (fleet.webhook_is_down, fleet.level) = (true, Red);
    fleet.run(5);
    (fleet.host("a").crashed, fleet.webhook_is_down) = (true, false);
    assert_eq!(fleet.run(10), [("b", Kind::Level, Red)]);
}

#[test]
fn a_restart_of_all_hosts_repeats_nothing_and_forgets_nothing() {
    let mut fleet = Fleet::of(&["a", "b"]);
    (fleet.level, fleet.host("b").dead_letters) = (Red, 2);
    assert_eq!(fleet.run(5), [("a", Kind::Level, Red), ("a", Kind::DeadLetters, Yellow)]);
    (fleet.webhook_is_down, fleet.host("b").breaker_is_open) = (true, true);
    fleet.run(5);
    fleet.restart();
    (fleet.webhook_is_down, fleet.host("b").dead_letters) = (false, 2);
    let said = fleet.notices(3 * INTERVAL).into_iter().map(|(_, it)| (it.kind, it.level, it.count));
    let expected = [
        (Kind::Breaker, Orange, None),
        (Kind::DeadLetters, Yellow, Some(2)),
        (Kind::Breaker, Green, None),
        (Kind::DeadLetters, Green, None),
    ];
    assert_eq!(Vec::from_iter(said), expected);
}

#[test]
fn a_host_that_starts_without_the_store_resolves_old_and_new_alerts_once_it_is_back() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.host("a").breaker_is_open = true;
    assert_eq!(fleet.run(5), [("a", Kind::Breaker, Orange)]);
    fleet.restart();
    (fleet.store_is_down, fleet.level) = (true, Red);
    assert_eq!(fleet.run(INTERVAL), [("a", Kind::Level, Red)]);
    (fleet.store_is_down, fleet.level) = (false, Green);
    assert_eq!(fleet.run(INTERVAL), [("a", Kind::Level, Green), ("a", Kind::Breaker, Green)]);
}

#[test]
fn an_open_alert_of_a_kind_that_is_turned_off_is_resolved() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.level = Red;
    assert_eq!(fleet.run(5), [("a", Kind::Level, Red)]);
    fleet.rules.kinds = vec![Kind::Sla];
    fleet.restart();
    assert_eq!(fleet.run(2 * INTERVAL), [("a", Kind::Level, Green)]);
}

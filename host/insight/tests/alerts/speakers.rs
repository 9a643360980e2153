use weir_core::Level::{Green, Orange, Red};
use weir_insight::alerts::Kind;

use crate::fleet::{Fleet, INTERVAL};

#[test]
fn one_host_speaks_and_the_next_resolves_what_it_raised() {
    let mut fleet = Fleet::of(&["b", "c", "d"]);
    fleet.host("d").breaker_is_open = true;
    assert_eq!(fleet.run(10), [("b", Kind::Breaker, Orange)]);
    fleet.hosts.remove("b");
    assert_eq!(fleet.run(10), []);
    fleet.host("a");
    assert_eq!(fleet.run(10), []);
    fleet.host("a").crashed = true;
    fleet.host("d").breaker_is_open = false;
    assert_eq!(fleet.run(2 * INTERVAL), [("c", Kind::Breaker, Green)]);
}

#[test]
fn a_host_without_a_webhook_is_watched_and_never_speaks() {
    let mut fleet = Fleet::of(&["b"]);
    (fleet.host("a").has_no_webhook, fleet.host("a").breaker_is_open) = (true, true);
    assert_eq!(fleet.run(10), [("b", Kind::Breaker, Orange)]);
}

#[test]
fn each_dead_letter_is_counted_once_through_restarts_and_a_lost_store() {
    let mut fleet = Fleet::of(&["a", "b", "c"]);
    let changes: [fn(&mut Fleet); 8] = [
        |fleet| fleet.host("a").dead_letters = 1,
        |fleet| fleet.host("b").dead_letters = 20,
        |fleet| drop(fleet.hosts.remove("a")),
        |fleet| *fleet.host("b") = Default::default(),
        |fleet| fleet.host("b").dead_letters = 3,
        |fleet| fleet.host("c").dead_letters = 400,
        |fleet| (fleet.store_is_down, fleet.host("c").dead_letters) = (true, 5400),
        |fleet| fleet.store_is_down = false,
    ];
    let mut said = Vec::new();
    for change in changes {
        change(&mut fleet);
        said.extend(fleet.notices(10));
    }
    said.extend(fleet.notices(3 * INTERVAL));
    assert_eq!(said.iter().filter_map(|(_, notice)| notice.count).sum::<u64>(), 5424);
}

#[test]
fn without_the_store_the_speaker_alone_goes_on_and_resolves_nothing() {
    let mut fleet = Fleet::of(&["a", "b"]);
    fleet.host("b").breaker_is_open = true;
    assert_eq!(fleet.run(10), [("a", Kind::Breaker, Orange)]);
    (fleet.store_is_down, fleet.level) = (true, Red);
    assert_eq!(fleet.run(3 * INTERVAL), [("a", Kind::Level, Red)]);
    fleet.store_is_down = false;
    assert_eq!(fleet.run(3 * INTERVAL), []);
}

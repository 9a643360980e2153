use weir_core::Level::{Green, Orange, Red, Yellow};
use weir_insight::{alerts::Kind, doctor::Outlook};

use crate::fleet::{Fleet, INTERVAL, RETENTION, SLA};

#[test]
fn worse_news_goes_at_once_and_better_news_waits() {
    let mut fleet = Fleet::of(&["a"]);
    for level in [Yellow, Red] {
        fleet.level = level;
        assert_eq!(fleet.run(1), [("a", Kind::Level, level)]);
    }
    fleet.level = Green;
    assert_eq!(fleet.run(INTERVAL - 1), []);
    assert_eq!(fleet.run(10 * INTERVAL), [("a", Kind::Level, Green)]);
}

#[test]
fn a_lasting_alert_is_told_once_and_a_moment_of_calm_does_not_resolve_it() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.host("a").breaker_is_open = true;
    assert_eq!(fleet.run(10 * INTERVAL), [("a", Kind::Breaker, Orange)]);
    for _ in 0..20 {
        fleet.host("a").breaker_is_open = false;
        assert_eq!(fleet.run(20), []);
        fleet.host("a").breaker_is_open = true;
        assert_eq!(fleet.run(1), []);
    }
}

#[test]
fn no_flapping_makes_more_than_four_notices_an_interval() {
    for seed in 0..20 {
        let (mut fleet, mut random) = (Fleet::of(&["a", "b"]), fastrand::Rng::with_seed(seed));
        let (began, mut said) = (fleet.now_ms, 0);
        for _ in 0..100 {
            fleet.level = [Green, Yellow, Orange, Red][random.usize(..4)];
            said += fleet.run(random.u64(1..60)).len() as u64;
        }
        let intervals = (fleet.now_ms - began) as u64 / 1000 / INTERVAL + 1;
        assert!((1..=4 * intervals).contains(&said), "seed {seed}: {said} in {intervals}");
    }
}

#[test]
fn age_is_compared_with_the_sla_and_the_retention() {
    let mut fleet = Fleet::of(&["a"]);
    let steps = [
        (SLA / 2, Kind::Sla, Orange),
        (SLA, Kind::Sla, Red),
        (RETENTION / 2, Kind::Retention, Orange),
        (RETENTION * 9 / 10, Kind::Retention, Red),
    ];
    for (age, kind, level) in steps {
        fleet.diagnosis.figures.oldest_age = age;
        assert_eq!(fleet.run(5), [("a", kind, level)]);
    }
}

#[test]
fn a_young_backlog_risks_the_sla_only_if_the_playbook_agrees() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.rules.kinds = vec![Kind::Sla];
    fleet.diagnosis.outlook = Some(Outlook {
        never_clears: true,
        within_sla: false,
        within_retention: false,
        hold_producers_to: None,
    });
    assert_eq!(fleet.run(5), []);
    fleet.level = Orange;
    assert_eq!(fleet.run(5), [("a", Kind::Sla, Orange)]);
}

#[test]
fn a_stream_of_dead_letters_is_summed_up_once_an_interval() {
    let (mut fleet, mut said) = (Fleet::of(&["a"]), Vec::new());
    for _ in 0..2 * INTERVAL {
        fleet.host("a").dead_letters += 1;
        said.extend(fleet.notices(1));
    }
    said.extend(fleet.notices(5 * INTERVAL));
    let counts: Vec<_> = said.iter().map(|(_, notice)| (notice.level, notice.count)).collect();
    assert_eq!(counts, [(Yellow, Some(1)), (Yellow, Some(300)), (Yellow, Some(299)), (Green, None)]);
}

#[test]
fn a_clock_that_is_set_back_silences_nothing() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.now_ms -= 86_400_000;
    fleet.level = Red;
    assert_eq!(fleet.run(1), [("a", Kind::Level, Red)]);
}

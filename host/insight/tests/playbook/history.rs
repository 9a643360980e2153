use std::time::Duration;

use weir_insight::playbook::{Outlook, Period, Reading, Recorder, Training};

const DAY: u64 = 288;

fn calm(number: u64) -> Period {
    Period { number, produced: 3000, succeeded: 3000, mean_lag: 5 }
}

fn outlook(history: &[Period], present: u64) -> Outlook {
    Outlook::new(history, present, &mut Training::default())
}

#[test]
fn a_period_is_recorded_when_it_ends_if_most_of_it_was_seen() {
    let reading =
        Reading { lag: 5, produced_per_second: 10.0, succeeded_per_second: 10.0, ..Reading::default() };
    let mut recorder = Recorder::default();
    let periods: Vec<_> =
        (200..1000).filter_map(|at| recorder.record(&reading, Duration::from_secs(at))).collect();
    assert_eq!(periods, [calm(1), calm(2)]);
}

#[test]
fn no_history_claims_nothing_and_an_old_one_makes_no_forecast() {
    assert_eq!(outlook(&[], 9 * DAY), Outlook::default());
    assert_eq!(outlook(&[calm(1)], 9 * DAY), Outlook::default());
    let forecast = outlook(&[calm(1)], 2).forecast_per_second.unwrap();
    assert!((forecast - 10.0).abs() < 1e-6);
}

#[test]
fn the_baseline_knows_a_daily_job_and_ignores_one_days_incident() {
    let period = |number| match number % DAY {
        100 => Period { mean_lag: 9000, ..calm(number) },
        _ if number == 6 * DAY + 200 => Period { mean_lag: 1_000_000, ..calm(number) },
        _ => calm(number),
    };
    let history: Vec<_> = (0..7 * DAY).map(period).collect();
    let baseline = |time| outlook(&history, 7 * DAY + time).baseline_lag;
    assert_eq!([baseline(100), baseline(200)], [Some(9000), Some(5)]);
}

#[test]
fn capacity_is_known_only_once_the_group_has_worked_flat_out_this_week() {
    let outage = Period { succeeded: 0, mean_lag: 50_000, ..calm(2) };
    let catching_up = Period { succeeded: 30_000, mean_lag: 20_000, ..calm(3) };
    assert_eq!(Outlook::capacity(&[calm(1), outage], 4), None);
    assert_eq!(Outlook::capacity(&[calm(1), outage, catching_up], 4), Some(100.0));
    assert_eq!(Outlook::capacity(&[catching_up], 8 * DAY), None);
}

#[test]
fn the_network_is_trained_four_times_a_day_and_a_new_host_has_the_same_forecast() {
    let period = |number| Period { produced: 3000 + 500 * (number % 7), ..calm(number) };
    let history: Vec<_> = (0..3 * DAY).map(period).collect();
    let mut training = Training::default();
    for (present, learned_until) in
        [(2 * DAY - 1, None), (2 * DAY, Some(576)), (647, Some(576)), (650, Some(648))]
    {
        let kept = Outlook::new(&history, present, &mut training);
        assert_eq!((kept, training.learned_until()), (outlook(&history, present), learned_until));
    }
}

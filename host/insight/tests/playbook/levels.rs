use std::time::Duration;

use weir_core::Level;
use weir_engine::Guidance;
use weir_insight::{
    Advice,
    playbook::{Outlook, Playbook, Reading, Rules, Sign},
};

const MINUTE: u64 = 60;

/// Ten hosts that finish 1,000 messages a second, however many are added.
struct Group {
    playbook: Playbook,
    reading: Reading,
    guidance: Guidance,
    now: Duration,
}

impl Group {
    fn new() -> Self {
        let reading =
            Reading { sla: Duration::from_mins(5), hosts: 10, partitions: 64, ..Reading::default() };
        let playbook = Playbook::new(Rules::default());
        Self { playbook, reading, guidance: Guidance::default(), now: Duration::ZERO }
    }

    fn run(&mut self, seconds: u64, per_second: u64) -> Advice {
        for _ in 0..seconds {
            let reading = &mut self.reading;
            let finished = (reading.lag + per_second).min(1000);
            reading.lag = reading.lag + per_second - finished;
            reading.oldest_age = Duration::from_secs_f64(reading.lag as f64 / per_second.max(1000) as f64);
            reading.finished_per_second = finished as f64;
            self.now += Duration::from_secs(1);
            self.guidance = self.playbook.observe(reading, self.now);
        }
        self.playbook.advice().clone()
    }

    fn calm() -> Self {
        let mut group = Self::new();
        let advice = group.run(10 * MINUTE, 800);
        assert_eq!((advice.level, advice.replicas), (Level::Green, 10));
        group
    }
}

#[test]
fn a_surge_escalates_within_twenty_seconds_whenever_it_begins() {
    for offset in 0..10 {
        let mut group = Group::calm();
        group.run(offset, 800);
        let advice = group.run(20, 3000);
        assert_eq!((advice.level, advice.replicas, advice.partitions), (Level::Orange, 14, Some(96)));
        assert_eq!(group.guidance, Guidance { level: Level::Orange, replays_wait: true });
    }
}

#[test]
fn bursts_and_ripples_change_nothing_and_a_slow_rise_is_yellow() {
    let mut group = Group::calm();
    for _ in 0..10 {
        group.run(1, 8000);
        group.run(MINUTE, 1050);
        assert_eq!(group.run(2 * MINUTE + 1, 700).level, Level::Green);
    }
    let advice = group.run(8 * MINUTE, 1020);
    assert_eq!((advice.level, advice.sign, advice.replicas), (Level::Yellow, Some(Sign::GrowingLag), 12));
    assert!(!group.guidance.replays_wait);
}

#[test]
fn a_start_on_a_small_backlog_stays_green() {
    let mut group = Group::new();
    group.reading.lag = 20_000;
    for _ in 0..MINUTE {
        assert_eq!((group.run(1, 0).level, group.guidance), (Level::Green, Guidance::default()));
    }
}

#[test]
fn guidance_ends_with_the_trouble_and_the_advice_after_its_cool_downs() {
    let mut group = Group::calm();
    assert_eq!(group.run(8 * MINUTE, 3000).replicas, 14);
    group.reading.hosts = 14;
    assert_eq!(group.run(10, 3000).replicas, 18);
    group.reading.hosts = 18;
    let advice = group.run(10, 3000);
    assert_eq!((advice.level, advice.replicas, advice.scaled_out_recently), (Level::Red, 20, true));
    assert_eq!(group.guidance.level, Level::Red);

    (group.reading.hosts, group.reading.lag) = (20, 0);
    group.run(1, 800);
    assert_eq!(group.guidance, Guidance::default());
    let mut after = |seconds| {
        let advice = group.run(seconds, 800);
        (advice.level, advice.replicas)
    };
    assert_eq!(after(4 * MINUTE + 40), (Level::Orange, 20));
    assert_eq!(after(5 * MINUTE), (Level::Yellow, 20));
    assert_eq!(after(3 * MINUTE), (Level::Green, 15));
    assert_eq!(after(2 * MINUTE), (Level::Green, 10));
    // An autoscaler that is slow to follow must not be told to keep what it has.
    assert_eq!(after(10 * MINUTE), (Level::Green, 10));
}

#[test]
fn red_is_kept_until_the_age_is_well_below_the_sla() {
    let mut group = Group::calm();
    group.reading.lag = 310_000;
    assert_eq!(group.run(30, 1000).sign, Some(Sign::PastSla));
    assert_eq!(group.run(60, 0).level, Level::Red);
    assert_eq!(group.run(25, 0).level, Level::Orange);
}

#[test]
fn advice_stops_at_the_partitions_and_at_a_downstream_that_is_the_limit() {
    let mut group = Group::calm();
    group.reading.partitions = 11;
    assert_eq!(group.run(MINUTE, 3000).replicas, 11);
    group.reading.more_hosts_are_no_help = true;
    let advice = group.run(10, 3000);
    assert_eq!((advice.level, advice.replicas, advice.partitions), (Level::Orange, 10, None));
}

#[test]
fn a_scale_out_that_was_not_enough_is_repeated_after_the_cool_down() {
    let mut group = Group::calm();
    assert_eq!(group.run(30 * MINUTE, 1020).replicas, 12);
    group.reading.hosts = 12;
    assert_eq!(group.run(10, 1020).replicas, 15);
    group.reading.hosts = 15;
    assert_eq!(group.run(9 * MINUTE, 1020).replicas, 15);
}

#[test]
fn a_host_added_under_pressure_gives_the_advice_of_its_elders() {
    let mut group = Group::calm();
    let advice = group.run(8 * MINUTE, 1020);
    group.playbook = Playbook::resume(Rules::default(), advice, group.now);
    group.reading.hosts = 12;
    assert_eq!(group.run(MINUTE, 1020).replicas, 12);
    assert_eq!(group.run(20 * MINUTE, 0).replicas, 10);
}

#[test]
fn the_baseline_the_forecast_and_retention_each_raise_the_level() {
    let sign = |lag, change: fn(&mut Reading)| {
        let mut group = Group::calm();
        group.reading.lag = lag;
        change(&mut group.reading);
        group.run(6 * MINUTE, 1000).sign
    };
    assert_eq!(sign(9000, |reading| reading.outlook.baseline_lag = Some(3000)), Some(Sign::AbnormalLag));
    assert_eq!(sign(9000, |reading| reading.outlook.baseline_lag = Some(3100)), None);
    assert_eq!(
        sign(9000, |reading| reading.retention = Some(Duration::from_secs(10))),
        Some(Sign::RetentionAtRisk)
    );
    let busy_ahead = |reading: &mut Reading| {
        reading.outlook = Outlook {
            forecast_per_second: Some(1200.0),
            capacity_per_second: Some(1000.0),
            baseline_lag: None,
        };
    };
    assert_eq!(sign(0, busy_ahead), Some(Sign::ForecastAboveCapacity));
}

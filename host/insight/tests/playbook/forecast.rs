use std::time::Duration;

use fastrand::Rng;
use weir_insight::{
    forecast::{Forecaster, Method, StoodDown, mean_error},
    playbook::rehearse,
};

/// A daily swell with noise, and bursts that fade.
fn traffic(periods: usize) -> Vec<f64> {
    let (mut rng, mut burst) = (Rng::with_seed(3), 0.0);
    let value = |period| {
        burst = if rng.u8(..80) == 0 { 2.0 } else { burst * 0.6 };
        let swell = (period as f64 / 288.0 * std::f64::consts::TAU).sin() / 2.0;
        1000.0 * f64::exp(swell + burst + 0.6 * rng.f64())
    };
    (0..periods).map(value).collect()
}

#[test]
fn the_network_beats_smoothing_on_bursts_and_a_seed_repeats_it() {
    let values = traffic(4000);
    let error = |seed| Forecaster::train(&values[..2000], seed).error(&values, 2000);
    let smoothing = Forecaster::smoothing(&values[..2000]).error(&values, 2000);
    assert!(error(1) < 0.95 * smoothing.min(mean_error(&values, &values, 2000)));
    assert_eq!(error(1), error(1));
    assert_ne!(error(1), error(2));
}

#[test]
fn smoothing_stands_in_on_little_data_and_where_the_network_does_no_better() {
    assert_eq!(
        Forecaster::train(&traffic(500), 1).stood_down(),
        Some(StoodDown::TooLittleData { values: 500 })
    );
    let mut rng = Rng::with_seed(1);
    let noise: Vec<_> = (0..2000).map(|_| 100.0 + rng.f64()).collect();
    assert!(matches!(Forecaster::train(&noise, 1).stood_down(), Some(StoodDown::NoBetter { .. })));
    for level in [0.0, 1e-6, 1e18] {
        let flat = vec![level; 700];
        let forecaster = Forecaster::train(&flat, 1);
        assert!(forecaster.error(&flat, 1) <= 1e-9 * (1.0 + level));
        assert_eq!(forecaster.stood_down(), Some(StoodDown::NothingToGain));
    }
}

#[test]
fn no_forecast_sees_a_later_value() {
    let values = traffic(1200);
    let forecaster = Forecaster::train(&values[..1000], 1);
    assert_eq!(forecaster.method(), Method::Lstm);
    assert_eq!(forecaster.forecasts(&values)[..1100], forecaster.forecasts(&values[..1100]));
}

#[test]
fn the_levels_scale_far_less_often_than_raw_thresholds_and_miss_no_surge() {
    let rehearsal = rehearse(&traffic(2016), Duration::from_secs(10));
    assert!(rehearsal.surges >= 10 && rehearsal.surges_escalated == rehearsal.surges, "{rehearsal:?}");
    assert!(rehearsal.scaling_changes * 10 <= rehearsal.raw_scaling_changes * 3, "{rehearsal:?}");
}

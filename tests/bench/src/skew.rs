//! A few hot keys. The hottest runs one message at a time, and that sets the ideal.

use anyhow::Result;

use crate::{
    contender::Contender,
    incident::{CEILING, WAIT_MS},
    orders::{self, KEYS},
    race::{Entrant, race},
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const RECORDS: u64 = 150_000;
const ZIPF_EXPONENT: f64 = 0.8;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let weights = (1..=KEYS).map(|rank| (rank as f64).powf(-ZIPF_EXPONENT));
    let running_sum = |sum: &mut f64, weight| {
        *sum += weight;
        Some(*sum)
    };
    let cumulative: Vec<_> = weights.scan(0.0, running_sum).collect();
    let (mut rng, mut hottest) = (fastrand::Rng::with_seed(1), 0_u32);
    let topic = &stage.fill("skew", PARTITIONS, stage.scaled(RECORDS), |number| {
        let lot = rng.f64() * cumulative[cumulative.len() - 1];
        let key = cumulative.partition_point(|sum| *sum < lot);
        hottest += u32::from(key == 0);
        orders::order_of(key as u64, number)
    });
    let ideal = topic.records as f64 * 1e3 / f64::from(hottest * WAIT_MS);

    let contender = Contender::waiting_weir(WAIT_MS, CEILING);
    let [weir] = race(stage, [Entrant { name: "Weir", contender, topic, backlog: RECORDS }])?;
    Ok(vec![
        Figure::rate("what the hottest key allows", ideal),
        weir.pace(),
        weir.pace_over_ideal(ideal).at_least(0.9),
    ])
}

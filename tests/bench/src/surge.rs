//! Traffic jumps to near the pipeline's capacity, and the limiter must let throughput follow.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use weir_test_support::Host;

use crate::{
    contender::waiting,
    orders,
    pacer::paced,
    report::Figure,
    stage::{PARTITIONS, Stage, Topic},
};

/// Capacity is 20,000 a second.
const WAIT_MS: u32 = 50;
const CEILING: usize = 1_000;
const CALM_PER_SECOND: u64 = 1_200;
const SURGE_PER_SECOND: u64 = 15 * CALM_PER_SECOND;
const CALM: Duration = Duration::from_secs(10);
const SURGE: Duration = Duration::from_secs(12);
const SAMPLE_GAP: Duration = Duration::from_millis(50);
const SAMPLES_A_SECOND: usize = 20;
/// A second that finishes this share of the traffic keeps up. Commits come each tenth of a second.
const KEEPING_UP: f64 = 0.85;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let rounds = (0..stage.rounds).map(|round| time_to_follow(stage, round)).collect::<Result<Vec<_>>>()?;
    Ok(vec![Figure::median("until every second keeps up", rounds.into_iter(), "s").at_most(5.0)])
}

fn time_to_follow(stage: &Stage, round: u8) -> Result<f64> {
    let topic = Topic { name: stage.kafka.topic(&format!("surge-{round}"), PARTITIONS), records: 0 };
    let (kafka, group) = (&stage.kafka, stage.fresh_group(&topic));
    let config = stage.config(&topic, &group, waiting(WAIT_MS, CEILING));
    let mut host = Host::start(&config.pipeline(&group.name, json!({ "commit_interval": "100ms" })));
    kafka.produce(&topic.name, paced(CALM_PER_SECOND, CALM).map(orders::order));

    let (jump, mut samples) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| kafka.produce(&topic.name, paced(SURGE_PER_SECOND, SURGE).map(orders::order)));
        while jump.elapsed() < SURGE {
            samples.push((jump.elapsed().as_secs_f64(), group.commits.committed() as f64));
            sleep(SAMPLE_GAP);
        }
    });
    group.commits.await_no_lag();
    host.stop();
    stage.ensure_no_dead_letters(&group)?;

    let seconds = samples.iter().zip(samples.iter().skip(SAMPLES_A_SECOND));
    let behind =
        seconds.filter(|(from, to)| (to.1 - from.1) / (to.0 - from.0) < KEEPING_UP * SURGE_PER_SECOND as f64);
    Ok(behind.map(|(_, to)| to.0).fold(1.0, f64::max))
}

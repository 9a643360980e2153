//! What pipelines cost while their topic is quiet.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use serde_json::json;
use weir_test_support::{Host, plugin};

use crate::{
    contender::{LIBRDKAFKA, cpu_of},
    orders,
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const PIPELINES: usize = 50;
const SETTLING: Duration = Duration::from_secs(15);
const ROUND: Duration = Duration::from_secs(10);

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.fill("idle", PARTITIONS, 1000, orders::order);
    let groups: Vec<_> = (0..PIPELINES).map(|_| stage.fresh_group(&topic)).collect();
    let keys = json!({ "topics": [topic.name], "handler": plugin("validate") });
    let config =
        groups.iter().fold(stage.kafka.config(), |config, group| config.pipeline(&group.name, keys.clone()));
    let mut host = Host::start(&config);
    groups.into_iter().for_each(|group| group.commits.await_no_lag());
    sleep(SETTLING);

    let rounds: Vec<_> = (0..stage.rounds).map(|_| percent_of_a_core(&mut host)).collect();
    let figures = vec![
        Figure::median("CPU", rounds.iter().map(|round| round.0), "% of a core").at_most(2.0),
        Figure::median("CPU of librdkafka's threads", rounds.iter().map(|round| round.1), "% of a core"),
        Figure::new("threads", host.threads().len() as f64, "threads"),
        Figure::peak_memory("peak memory", host.usage()),
    ];
    host.stop();
    Ok(figures)
}

/// Of the whole process, and of librdkafka's threads.
fn percent_of_a_core(host: &mut Host) -> (f64, f64) {
    let before = (host.usage().cpu, cpu_of(&host.threads(), LIBRDKAFKA));
    sleep(ROUND);
    let after = (host.usage().cpu, cpu_of(&host.threads(), LIBRDKAFKA));
    let percent = |from, to: Duration| to.saturating_sub(from).div_duration_f64(ROUND) * 100.0;
    (percent(before.0, after.0), percent(before.1, after.1))
}

//! What pipelines cost while their topic is quiet.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use serde_json::json;
use weir_test_support::{Host, plugin};

use crate::{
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

    let rounds = (0..stage.rounds).map(|_| {
        let before = host.usage().cpu;
        sleep(ROUND);
        (host.usage().cpu - before).div_duration_f64(ROUND) * 100.0
    });
    let cpu = Figure::median("CPU", rounds, "% of a core").at_most(2.0);
    let memory = Figure::peak_memory("peak memory", host.usage());
    host.stop();
    Ok(vec![cpu, memory])
}

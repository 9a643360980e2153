//! Concurrency far beyond the partition count, with key order kept.

use anyhow::Result;
use serde_json::json;
use weir_test_support::plugin;

use crate::{
    orders,
    report::{Figure, median_of_three},
    stage::Stage,
};

const MESSAGES: u64 = 300_000;
const WAIT_MS: u32 = 50;
const CONCURRENCY: u32 = 1_000;
const IDEAL_RATE: f64 = (CONCURRENCY * 1000 / WAIT_MS) as f64;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.fill("slow", 1, stage.scaled(MESSAGES), orders::order);
    let keys =
        json!({ "handler": plugin("wait"), "settings": { "ms": WAIT_MS }, "concurrency": CONCURRENCY });
    let (rate, usage) = median_of_three(|| {
        let run = stage.run_weir(&topic, keys.clone())?;
        Ok((run.progress.rate()?, run.usage))
    })?;
    Ok(vec![
        Figure::rate("throughput", rate),
        Figure::ratio("over the ideal", rate / IDEAL_RATE).at_least(0.85),
        Figure::cpu("CPU", usage, topic.records),
        Figure::peak_memory("peak memory", usage),
    ])
}

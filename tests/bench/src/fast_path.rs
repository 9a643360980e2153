//! What Weir's guarantees and its sandbox cost when the handler does almost nothing.

use anyhow::Result;
use serde_json::json;

use crate::{
    bare_loop,
    report::{Figure, median_of_three},
    stage::Stage,
};

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.large_topic();
    // Each ratio is of two runs back to back, so that both meet the machine in the same state.
    let (ratio, (bare, weir)) = median_of_three(|| {
        let (bare, weir) = (bare_loop::run(stage, topic)?, stage.run_weir(topic, json!({}))?);
        Ok((weir.progress.rate()? / bare.progress.rate()?, (bare, weir)))
    })?;
    Ok(vec![
        Figure::rate("bare loop", bare.progress.rate()?),
        Figure::rate("Weir", weir.progress.rate()?),
        Figure::ratio("Weir over the bare loop", ratio).at_least(0.3),
        Figure::cpu("bare loop's CPU", bare.usage, topic.records),
        Figure::cpu("Weir's CPU", weir.usage, topic.records),
    ])
}

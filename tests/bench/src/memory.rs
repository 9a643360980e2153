//! Memory must follow the configuration, not the backlog.

use anyhow::Result;
use serde_json::json;
use weir_test_support::{Host, Usage};

use crate::{
    report::{Figure, median_of_three},
    stage::Stage,
};

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (ratio, (small, large)) = median_of_three(|| {
        let (small, large) =
            (usage_on_last_tenth(stage)?, stage.run_weir(stage.large_topic(), json!({}))?.usage);
        Ok((large.peak_rss_bytes as f64 / small.peak_rss_bytes as f64, (small, large)))
    })?;
    let records = stage.large_topic().records;
    Ok(vec![
        Figure::peak_memory(format!("backlog of {}", records / 10), small),
        Figure::peak_memory(format!("backlog of {records}"), large),
        Figure::ratio("large over small", ratio).at_most(1.1),
    ])
}

fn usage_on_last_tenth(stage: &Stage) -> Result<Usage> {
    let topic = stage.large_topic();
    let group = stage.fresh_group(topic);
    let starts: Vec<_> = stage.kafka.end_offsets(&topic.name).iter().map(|end| end - end / 10).collect();
    group.commits.commit(&starts);
    let mut host = Host::install(&stage.config(topic, &group, json!({})));
    Ok(stage.drain(&mut host, topic, &group)?.usage)
}

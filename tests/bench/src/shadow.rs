//! What a shadow costs the fast path, where the cores are the limit.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_test_support::{Host, eventually, plugin};

use crate::{report::Figure, stage::Stage};

const STRETCH: Duration = Duration::from_secs(2);

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let rounds = (0..stage.rounds).map(|_| round(stage)).collect::<Result<Vec<_>>>()?;
    Ok(vec![
        Figure::median("pace with a shadow, over that before and after", rounds.into_iter(), "")
            .at_least(0.9),
    ])
}

fn round(stage: &Stage) -> Result<f64> {
    let topic = stage.large_topic();
    let group = stage.fresh_group(topic);
    let mut host = Host::start(&stage.config(topic, &group, json!({})));
    eventually("it has warmed up", || group.commits.committed() > topic.records / 20);
    let pace = |meanwhile: &dyn Fn()| {
        let (before, began) = (group.commits.committed(), Instant::now());
        meanwhile();
        (group.commits.committed() - before) as f64 / began.elapsed().as_secs_f64()
    };
    let (candidate, time) = (plugin("validate-async"), format!("{STRETCH:?}"));
    let shadow = || {
        drop(
            host.weir(&["swap", &group.name, "--handler", &candidate, "--shadow", &time, "--json"])
                .json_lines(),
        )
    };
    let [before, during, after] = [pace(&|| sleep(STRETCH)), pace(&shadow), pace(&|| sleep(STRETCH))];
    ensure!(group.commits.committed() < topic.records, "the backlog ended too soon; raise --scale");
    host.stop();
    Ok(2.0 * during / (before + after))
}

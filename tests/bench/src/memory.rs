//! Memory and the cost of a message must follow the configuration, not the backlog.

use anyhow::Result;
use serde_json::json;

use crate::{
    contender::Contender,
    race::{Entrant, race},
    report::Figure,
    stage::Stage,
};

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.large_topic();
    let entrant = |name, backlog| Entrant { name, contender: Contender::weir(json!({})), topic, backlog };
    let [small, large] =
        race(stage, [entrant("800,000 behind", 800_000), entrant("8 million behind", 8_000_000)])?;
    Ok(vec![
        small.memory(),
        large.memory(),
        large.memory_over(&small).at_most(1.1),
        large.cpu_over(&small).at_most(1.1),
    ])
}

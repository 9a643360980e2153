//! Millions behind, and a short wait on a downstream for each of them.

use anyhow::Result;

use crate::{
    contender::Contender,
    race::{Entrant, race},
    report::Figure,
    stage::Stage,
};

const BACKLOG: u64 = 8_000_000;
pub const WAIT_MS: u32 = 5;
pub const CEILING: usize = 1_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.large_topic();
    let entrant = |name, contender, backlog| Entrant { name, contender, topic, backlog };
    let [weir, peer, pool] = race(
        stage,
        [
            entrant("Weir", Contender::waiting_weir(WAIT_MS, CEILING), BACKLOG),
            entrant("Parallel Consumer", Contender::parallel_consumer(WAIT_MS, CEILING), BACKLOG / 10),
            entrant("Java pool", Contender::java_pool(WAIT_MS, CEILING), BACKLOG / 2),
        ],
    )?;
    let mut figures = vec![
        weir.pace_over(&peer).at_least(1.5).headline("incident_vs_peer"),
        weir.pace_over(&pool).headline("incident_vs_java_pool"),
    ];
    figures.extend([&peer, &pool].into_iter().flat_map(|standing| standing.figures()));
    figures.extend([weir.pace().at_least(100_000.0), weir.cpu(), weir.memory().at_most(300.0)]);
    figures.extend(weir.stages());
    Ok(figures)
}

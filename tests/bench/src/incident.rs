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
const WIDE_CEILING: usize = 10_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let topic = stage.large_topic();
    let entrant = |name, contender, backlog| Entrant { name, contender, topic, backlog };
    let [weir, pool, plain, peer, wide, wide_pool] = race(
        stage,
        [
            entrant("Weir", Contender::waiting_weir(WAIT_MS, CEILING), BACKLOG / 4),
            entrant("Java pool", Contender::java_pool(WAIT_MS, CEILING), BACKLOG / 4),
            entrant("Weir, plain", Contender::waiting_in("wait", WAIT_MS, CEILING), BACKLOG / 8),
            entrant("Parallel Consumer", Contender::parallel_consumer(WAIT_MS, CEILING), BACKLOG / 20),
            entrant("Weir, wide", Contender::waiting_weir(WAIT_MS, WIDE_CEILING), BACKLOG / 2),
            entrant("Java pool, wide", Contender::java_pool(WAIT_MS, WIDE_CEILING), BACKLOG / 2),
        ],
    )?;
    let mut figures = vec![
        weir.pace_over(&peer).at_least(1.5).headline("incident_vs_peer"),
        weir.pace_over(&pool).at_least(1.0).headline("incident_vs_java_pool"),
        weir.cpu_over(&pool).at_most(1.0),
        wide.pace_over(&wide_pool).at_least(1.25).headline("wide_incident_vs_java_pool"),
        plain.pace_over(&pool),
    ];
    figures.extend([&peer, &pool, &wide_pool, &plain].into_iter().flat_map(|standing| standing.figures()));
    for (standing, most_memory) in [(&weir, 300.0), (&wide, 400.0)] {
        figures.extend([standing.pace(), standing.cpu(), standing.memory().at_most(most_memory)]);
        figures.extend(standing.stages());
    }
    Ok(figures)
}

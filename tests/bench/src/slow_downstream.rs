//! Concurrency far beyond the partition count, with key order kept.

use anyhow::Result;

use crate::{
    contender::Contender,
    orders,
    race::{Entrant, race},
    report::Figure,
    stage::Stage,
};

const WAIT_MS: u32 = 50;
const CEILINGS: [(&str, usize); 2] = [("ceiling 1,000", 1_000), ("ceiling 4,000", 4_000)];
/// How long each backlog would take at the ideal pace.
const SECONDS: u64 = 15;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let ideal = |ceiling: usize| ceiling as u64 * 1000 / u64::from(WAIT_MS);
    let topic = &stage.fill("slow", 1, stage.scaled(ideal(CEILINGS[1].1) * SECONDS), orders::order);
    let entrants = CEILINGS.map(|(name, ceiling)| Entrant {
        name,
        contender: Contender::waiting_weir(WAIT_MS, ceiling),
        topic,
        backlog: ideal(ceiling) * SECONDS,
    });
    let mut figures = Vec::new();
    for (standing, (_, ceiling)) in race(stage, entrants)?.iter().zip(CEILINGS) {
        let ratio = standing.pace_over_ideal(ideal(ceiling) as f64);
        figures.push(ratio.at_least(0.9).headline("slow_downstream_vs_ideal"));
        figures.extend(standing.figures());
    }
    Ok(figures)
}

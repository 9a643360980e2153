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
const ASYNC: &str = "wait-async";
const CEILINGS: [(&str, usize, &str); 3] = [
    ("ceiling 1,000", 1_000, ASYNC),
    ("ceiling 4,000", 4_000, ASYNC),
    ("ceiling 4,000, plain", 4_000, "wait"),
];
/// How long each backlog would take at the ideal pace.
const SECONDS: u64 = 10;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let ideal = |ceiling: usize| ceiling as u64 * 1000 / u64::from(WAIT_MS);
    let topic = &stage.fill("slow", 1, stage.scaled(ideal(CEILINGS[1].1) * SECONDS), orders::order);
    let entrants = CEILINGS.map(|(name, ceiling, handler)| Entrant {
        name,
        contender: Contender::waiting_in(handler, WAIT_MS, ceiling),
        topic,
        backlog: ideal(ceiling) * SECONDS,
    });
    let mut figures = Vec::new();
    for (standing, (_, ceiling, handler)) in race(stage, entrants)?.iter().zip(CEILINGS) {
        let ratio = standing.pace_over_ideal(ideal(ceiling) as f64);
        figures.push(if handler == ASYNC {
            ratio.at_least(0.95).headline("slow_downstream_vs_ideal")
        } else {
            ratio
        });
        figures.extend(standing.figures());
    }
    Ok(figures)
}

//! The same handlers in the interpreted languages.

use anyhow::Result;
use serde_json::json;
use weir_test_support::plugin;

use crate::{
    contender::Contender,
    race::{Entrant, race},
    report::Figure,
    stage::Stage,
};

const BACKLOG: u64 = 200_000;
const WAIT_MS: u32 = 200;
const CEILING: u32 = 1_000;
const WAITING_BACKLOG: u64 = 75_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let entrants =
        [("Python", "validate-python"), ("JavaScript", "validate-js")].map(|(name, handler)| Entrant {
            name,
            contender: Contender::weir(json!({ "handler": plugin(handler) })),
            topic: stage.large_topic(),
            backlog: BACKLOG,
        });
    let mut figures = Vec::from_iter(race(stage, entrants)?.iter().flat_map(|standing| standing.figures()));

    let entrants =
        [("Python, waiting", "wait-python"), ("JavaScript, waiting", "wait-js")].map(|(name, handler)| {
            Entrant {
                name,
                contender: Contender::waiting_in(handler, WAIT_MS, CEILING as usize),
                topic: stage.large_topic(),
                backlog: WAITING_BACKLOG,
            }
        });
    for standing in race(stage, entrants)? {
        let ratio = standing.pace_over_ideal(f64::from(CEILING * 1000 / WAIT_MS));
        figures.extend([ratio.at_least(0.9), standing.cpu(), standing.memory().at_most(400.0)]);
    }
    Ok(figures)
}

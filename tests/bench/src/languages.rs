//! The same handler in the interpreted languages.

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

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let entrants =
        [("Python", "validate-python"), ("JavaScript", "validate-js")].map(|(name, handler)| Entrant {
            name,
            contender: Contender::weir(json!({ "handler": plugin(handler) })),
            topic: stage.large_topic(),
            backlog: BACKLOG,
        });
    Ok(race(stage, entrants)?.iter().flat_map(|standing| standing.figures()).collect())
}

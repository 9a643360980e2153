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

const BACKLOG: u64 = 400_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let entrants =
        [("Python", "validate-python"), ("JavaScript", "validate-js")].map(|(name, handler)| Entrant {
            name,
            contender: Contender::weir(json!({ "handler": plugin(handler) })),
            topic: stage.large_topic(),
            backlog: BACKLOG,
        });
    // Their CPU would mostly be that of compiling the interpreter, which only a first start pays.
    Ok(race(stage, entrants)?.iter().flat_map(|standing| [standing.pace(), standing.memory()]).collect())
}

//! What Weir's guarantees and its sandbox cost when the handler does almost nothing.

use std::thread;

use anyhow::Result;
use serde_json::json;
use weir_test_support::plugin;

use crate::{
    contender::Contender,
    race::{Entrant, race},
    report::Figure,
    stage::Stage,
};

pub const BACKLOG: u64 = 5_000_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (topic, cores) = (stage.large_topic(), thread::available_parallelism()?.get());
    let entrant = |name, contender, backlog| Entrant { name, contender, topic, backlog };
    let [bare, weir, stepped, peer, pool] = race(
        stage,
        [
            entrant("bare loop", Contender::BareLoop, BACKLOG),
            entrant("Weir", Contender::weir(json!({})), BACKLOG),
            entrant(
                "Weir, async",
                Contender::weir(json!({ "handler": plugin("validate-async") })),
                BACKLOG / 2,
            ),
            entrant("Parallel Consumer", Contender::parallel_consumer(0, cores), BACKLOG / 10),
            entrant("Java pool", Contender::java_pool(0, cores), BACKLOG),
        ],
    )?;
    let mut figures = vec![
        weir.pace_over(&bare).at_least(0.75).headline("fast_path_vs_bare"),
        weir.pace_over(&peer).at_least(3.0).headline("fast_path_vs_peer"),
        weir.pace_over(&pool).at_least(0.8).headline("fast_path_vs_java_pool"),
        stepped.pace_over(&bare),
    ];
    figures
        .extend([&bare, &peer, &pool, &weir, &stepped].into_iter().flat_map(|standing| standing.figures()));
    figures.extend(weir.stages());
    Ok(figures)
}

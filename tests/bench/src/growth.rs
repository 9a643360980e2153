//! Nothing may grow faster than the work. `memory` does the same for the backlog.

use anyhow::Result;
use serde_json::json;

use crate::{
    contender::Contender,
    incident::{CEILING, WAIT_MS},
    orders::{self, KEYS},
    race::{Entrant, race},
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const RECORDS: u64 = 2_000_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (usual, records) = (stage.large_topic(), stage.scaled(RECORDS));
    let wide = stage.fill("wide", 10 * PARTITIONS, records, orders::order);
    let diverse = stage.fill("diverse", PARTITIONS, records, |n| orders::order_among(10 * KEYS, n));
    let heavy = stage.fill("heavy", PARTITIONS, records / 4, orders::large_order);
    let quick =
        |name, topic| Entrant { name, contender: Contender::weir(json!({})), topic, backlog: RECORDS };
    let waiting = |name, topic| Entrant {
        name,
        contender: Contender::waiting_weir(WAIT_MS, CEILING),
        topic,
        backlog: RECORDS / 2,
    };
    let [base, partitions, keys, payload, waiting_base, waiting_partitions] = race(
        stage,
        [
            quick("fast path", usual),
            quick("10× partitions", &wide),
            quick("10× keys", &diverse),
            quick("10× payload", &heavy),
            waiting("incident", usual),
            waiting("incident with 10× partitions", &wide),
        ],
    )?;
    let cases = [
        (&partitions, &base, 1.5),
        (&keys, &base, 1.5),
        (&payload, &base, 10.0),
        (&waiting_partitions, &waiting_base, 1.5),
    ];
    let figures = cases.map(|(grown, base, most)| {
        [grown.cpu_over(base).at_most(most), grown.memory_over(base).at_most(most), grown.pace()]
    });
    Ok([base.figures(), waiting_base.figures()].into_iter().chain(figures).flatten().collect())
}

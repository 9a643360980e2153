//! What metrics and 1% of traces, sent to a real collector on the same machine, cost the fast path.

use anyhow::{Result, ensure};
use serde_json::json;
use weir_services::collector::Collector;
use weir_test_support::Record;

use crate::{
    contender::Contender,
    orders,
    race::{Entrant, race},
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const BACKLOG: u64 = 3_000_000;
const ONE_IN: u64 = 100;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let collector = Collector::start()?;
    let exporting = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint("http/protobuf")),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio".to_owned()),
        ("OTEL_TRACES_SAMPLER_ARG", (1.0 / ONE_IN as f64).to_string()),
        ("OTEL_METRIC_EXPORT_INTERVAL", "1000".to_owned()),
    ];
    let (plain, traced) =
        (stage.large_topic(), stage.fill("traced", PARTITIONS, stage.scaled(BACKLOG), traced_order));
    let entrant = |name, variables: &[_], topic| Entrant {
        name,
        contender: Contender::Weir(json!({}), variables.to_vec()),
        topic,
        backlog: BACKLOG,
    };
    let [off, on, traced_off, traced_on] = race(
        stage,
        [
            entrant("no export", &[], plain),
            entrant("export", &exporting, plain),
            entrant("traceparent, no export", &[], &traced),
            entrant("traceparent, export", &exporting, &traced),
        ],
    )?;

    let sampled = on.laps.iter().chain(&traced_on.laps).map(|lap| lap.messages).sum::<u64>() / ONE_IN;
    let arrived = collector.count_spans_with("weir.attempt")? as f64 / sampled as f64;
    ensure!(!collector.metrics()?.is_empty(), "no metrics came");
    Ok(vec![
        on.pace_over(&off).at_least(0.9),
        traced_on.pace_over(&traced_off).at_least(0.9),
        Figure::ratio("spans that arrived, over 1% of the messages", arrived).at_least(0.95),
        on.cpu_over(&off),
        traced_on.cpu_over(&traced_off),
    ])
}

fn traced_order(number: u64) -> Record {
    let mut rng = fastrand::Rng::with_seed(number);
    let (trace, span, is_sampled) = (rng.u128(1..), rng.u64(1..), rng.u64(..ONE_IN) == 0);
    orders::order(number)
        .with_header("traceparent", format!("00-{trace:032x}-{span:016x}-{:02x}", u8::from(is_sampled)))
}

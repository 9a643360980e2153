//! The idempotency log under random ids, which are the worst case for an index.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_services::postgres::Postgres;
use weir_test_support::{Host, Record, Site};

use crate::{
    orders::{ID_HEADER, order_with_id},
    report::Figure,
    stage::{PARTITIONS, Run, Stage, Topic},
};

const SQLITE_IDS: u64 = 8_000_000;
const POSTGRES_IDS: u64 = 500_000;
/// At full size, each is a million ids.
const STRETCHES: u64 = 8;
const DUPLICATES: u64 = 500;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let ids = stage.scaled(SQLITE_IDS);
    let sqlite = fill_log(stage, "sqlite", ids, json!({}))?;
    let (mut figures, mut rates) = (Vec::new(), Vec::new());
    for stretch in 0..STRETCHES {
        let span = ids * stretch / STRETCHES..ids * (stretch + 1) / STRETCHES;
        let rate = sqlite.progress.rate_over(span.clone())?;
        let figure = Figure::rate(format!("SQLite, ids {} to {}", span.start, span.end), rate);
        figures.push(if span.end == ids { figure.at_least(100_000.0) } else { figure });
        rates.push(rate);
    }
    figures.push(Figure::ratio("SQLite, last over first", rates[rates.len() - 1] / rates[0]).at_least(0.6));
    figures.push(Figure::peak_memory("SQLite, peak memory", sqlite.usage).at_most(400.0));

    let site = Site::reserve();
    let (server, ids) = (Postgres::start(site.dir(), site.port())?, stage.scaled(POSTGRES_IDS));
    let postgres = fill_log(stage, "postgres", ids, json!({ "store": { "url": server.url() } }))?;
    figures.push(Figure::rate(format!("PostgreSQL, ids 0 to {ids}"), postgres.progress.rate()?));
    figures.push(Figure::peak_memory("PostgreSQL, the host's peak memory", postgres.usage));
    Ok(figures)
}

fn fill_log(stage: &Stage, name: &str, ids: u64, store: Value) -> Result<Run> {
    let topic = stage.fill(name, PARTITIONS, ids, order_with_id);
    let group = stage.fresh_group(&topic);
    let keys = json!({ "idempotency": { "id": format!("header:{ID_HEADER}") } });
    let mut host = Host::install(&stage.config(&topic, &group, keys).with(store));
    let run = stage.drain(&mut host, &topic, &group)?;

    // Proof that the ids were stored: after a restart, a duplicate that ran would be rejected for its payload.
    let duplicate = |index| Record { payload: None, ..order_with_id(ids * index / DUPLICATES) };
    stage.kafka.produce(&topic.name, (0..DUPLICATES).map(duplicate));
    let topic = Topic { records: ids + DUPLICATES, ..topic };
    stage.drain(&mut host, &topic, &group).context("the log has forgotten ids")?;
    stage.kafka.delete_topic(&topic.name);
    Ok(run)
}

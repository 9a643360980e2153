//! The idempotency log under random ids, which are the worst case for an index.
//!
//! On SQLite a host consumes the first million ids and the last. Those between are claimed and finished
//! through the store's own API, with no host: in Kafka they would take 30 GB.

use std::{
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;
use weir_core::MessageId;
use weir_services::postgres::Postgres;
use weir_store::{Claim, Location, Store};
use weir_test_support::{Host, Record, Site};

use crate::{
    orders::{ID_HEADER, order_with_id},
    report::Figure,
    stage::{FreshGroup, PARTITIONS, Run, Stage, Topic},
};

/// At full size.
const STRETCH_IDS: u64 = 1_000_000;
const STRETCHES: u64 = 100;
/// Enough of the last ones to take in a whole merge, which a host's one stretch may miss.
const LATE_STRETCHES: usize = 15;
const POSTGRES_IDS: u64 = 500_000;
const DUPLICATES: u64 = 500;
const IDS_PER_CLAIM: usize = 10_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let mut figures = on_sqlite(stage)?;

    let site = Site::reserve();
    let (server, ids) = (Postgres::start(site.dir(), site.port())?, stage.scaled(POSTGRES_IDS));
    let mut pipeline = Pipeline::new(stage, "postgres", json!({ "store": { "url": server.url() } }));
    let postgres = pipeline.consume((0..ids).map(order_with_id))?;
    pipeline.check_duplicates(ids)?;
    figures.push(Figure::rate(format!("PostgreSQL, ids 0 to {ids}"), postgres.progress.rate()?));
    figures.push(Figure::peak_memory("PostgreSQL, the host's peak memory", postgres.usage));
    Ok(figures)
}

fn on_sqlite(stage: &Stage) -> Result<Vec<Figure>> {
    let stretch = stage.scaled(STRETCH_IDS);
    let (ids, data_dir) = (stretch * STRETCHES, tempfile::tempdir()?);
    let mut pipeline = Pipeline::new(stage, "sqlite", json!({ "data_dir": data_dir.path() }));
    let first = pipeline.consume((0..stretch).map(order_with_id))?;
    eprintln!("  writing {} ids to the store", ids - 2 * stretch);
    let middle = (1..STRETCHES - 1).map(|index| index * stretch..(index + 1) * stretch);
    let times = fill_store(data_dir.path(), &pipeline.group.name, middle)?;
    let last = pipeline.consume((stretch..2 * stretch).map(order_with_id))?;
    pipeline.check_duplicates(2 * stretch)?;

    let (first_rate, last_rate) = (first.progress.rate()?, last.progress.rate()?);
    let late = &times[times.len() - LATE_STRETCHES..];
    let rate = |time: Duration| stretch as f64 / time.as_secs_f64();
    let (mean, slowest) = (late.iter().sum::<Duration>() / LATE_STRETCHES as u32, late.iter().max());
    Ok(vec![
        Figure::rate(format!("SQLite, ids 0 to {stretch}"), first_rate),
        Figure::rate(format!("SQLite, ids {} to {ids}", ids - stretch), last_rate).at_least(100_000.0),
        Figure::ratio("SQLite, last over first", last_rate / first_rate).at_least(0.7),
        Figure::peak_memory("SQLite, peak memory with the last", last.usage).at_most(400.0),
        Figure::rate("SQLite without a host, early", rate(times[0])),
        Figure::rate("SQLite without a host, late, with a merge", rate(mean)),
        Figure::rate("SQLite without a host, the slowest late stretch", rate(*slowest.unwrap_or(&mean))),
    ])
}

/// Returns how long each stretch took.
#[tokio::main(flavor = "current_thread")]
async fn fill_store(
    data_dir: &Path,
    group: &str,
    stretches: impl Iterator<Item = Range<u64>>,
) -> Result<Vec<Duration>> {
    let store = Store::open(&Location::Sqlite(data_dir.to_owned())).await?;
    let (log, lease) = (store.idempotency_log(group, Duration::MAX), Duration::from_mins(1));
    let id = |number| MessageId(Uuid::from_u128(fastrand::Rng::with_seed(number).u128(..)));
    let (mut times, mut samples) = (Vec::new(), Vec::new());
    for stretch in stretches {
        let (ids, began) = (Vec::from_iter(stretch.map(id)), Instant::now());
        for batch in ids.chunks(IDS_PER_CLAIM) {
            let claims = log.claim(batch, lease).await?;
            ensure!(claims.answers().iter().all(|answer| *answer == Claim::Granted), "a new id was refused");
            claims.finish(batch).await?;
            samples.push(batch[0]);
        }
        times.push(began.elapsed());
    }
    let claims = log.claim(&samples, lease).await?;
    ensure!(claims.answers().iter().all(|answer| *answer == Claim::Done), "the log has forgotten ids");
    Ok(times)
}

/// One group on a topic that grows, with a host that runs only while there is something to read.
struct Pipeline<'a> {
    stage: &'a Stage,
    topic: Topic,
    group: FreshGroup,
    host: Host,
}

impl<'a> Pipeline<'a> {
    fn new(stage: &'a Stage, name: &str, store: Value) -> Self {
        let topic = Topic { name: stage.kafka.topic(name, PARTITIONS), records: 0 };
        let group = stage.fresh_group(&topic);
        let keys = json!({ "idempotency": { "id": format!("header:{ID_HEADER}") } });
        let host = Host::install(&stage.config(&topic, &group, keys).with(store));
        Self { stage, topic, group, host }
    }

    fn consume(&mut self, records: impl Iterator<Item = Record>) -> Result<Run> {
        self.stage.kafka.produce(&self.topic.name, records.inspect(|_| self.topic.records += 1));
        self.stage.drain(&mut self.host, &self.topic, &self.group)
    }

    /// Proof that the ids were stored: after a restart, a duplicate that ran would be rejected for its payload.
    fn check_duplicates(mut self, ids: u64) -> Result<()> {
        let duplicate = |index| Record { payload: None, ..order_with_id(ids * index / DUPLICATES) };
        self.consume((0..DUPLICATES).map(duplicate)).context("the log has forgotten ids")?;
        self.stage.kafka.delete_topic(&self.topic.name);
        Ok(())
    }
}

//! From the producer's call to the handler, on the machine's wall clock.
//!
//! A payload starts with the time at which it was produced. The plugin `stopwatch` publishes the delays
//! that it sees, in lots, and the bare loop prints them in the same way.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::NamedTempFile;
use weir_test_support::{Host, Process, Record, plugin};

use crate::{
    contender::yardstick,
    orders::KEYS,
    pacer::paced,
    report::Figure,
    stage::{FreshGroup, PARTITIONS, Stage, Topic},
};

const PER_SECOND: u64 = 10_000;
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(10);
const LOT: usize = 50;
const TIME_DIGITS: usize = 20;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let mut rounds = Vec::new();
    for _ in 0..stage.rounds {
        rounds.push([percentiles(&of_bare_loop(stage)?)?, percentiles(&of_weir(stage)?)?]);
    }
    let figure = |name, read: fn(&[[f64; 2]; 2]) -> f64| Figure::median(name, rounds.iter().map(read), "ms");
    Ok(vec![
        figure("bare loop, median", |[bare, _]| bare[0]),
        figure("bare loop, p99", |[bare, _]| bare[1]),
        figure("Weir, median", |[_, weir]| weir[0]),
        figure("Weir, p99", |[_, weir]| weir[1]),
        figure("Weir's p99 less the bare loop's", |[bare, weir]| weir[1] - bare[1]).at_most(2.0),
    ])
}

fn of_bare_loop(stage: &Stage) -> Result<String> {
    let ((topic, group), output) = (empty_topic(stage), NamedTempFile::new()?);
    let mut command = yardstick("bare-delays", &[stage.kafka.servers(), &topic.name, &group.name])?;
    let _process = Process::spawn(command.stdout(output.reopen()?));
    feed(stage, &topic, &group);
    stage.kafka.delete_topic(&topic.name);
    Ok(fs::read_to_string(output)?)
}

fn of_weir(stage: &Stage) -> Result<String> {
    let (topic, group) = empty_topic(stage);
    let lots = stage.kafka.topic(&format!("lots-{}", fastrand::u32(..)), 1);
    let keys = json!({
        "handler": plugin("stopwatch"),
        "settings": { "topic": lots, "lot": LOT },
        "allow": { "publish": [lots] },
    });
    let mut host = Host::start(&stage.config(&topic, &group, keys));
    feed(stage, &topic, &group);
    host.stop();
    stage.ensure_no_dead_letters(&group)?;
    stage.kafka.delete_topic(&topic.name);
    Ok(String::from_utf8(
        stage.kafka.read(&lots).into_iter().filter_map(|lot| lot.payload).flatten().collect(),
    )?)
}

fn empty_topic(stage: &Stage) -> (Topic, FreshGroup) {
    let name = stage.kafka.topic(&format!("latency-{}", fastrand::u32(..)), PARTITIONS);
    let topic = Topic { name, records: 0 };
    let group = stage.fresh_group(&topic);
    (topic, group)
}

/// Records of the warm-up have no time.
fn feed(stage: &Stage, topic: &Topic, group: &FreshGroup) {
    let record = |number: u64, time| {
        Record::keyed(format!("customer-{}", number % KEYS), format!("{time:0TIME_DIGITS$}{:180}", ""))
    };
    stage.kafka.produce(&topic.name, paced(PER_SECOND, WARM_UP).map(|number| record(number, 0)));
    group.commits.await_no_lag();
    stage.kafka.produce(&topic.name, paced(PER_SECOND, MEASURED).map(|number| record(number, unix_micros())));
    group.commits.await_no_lag();
}

pub fn delay_printer() -> impl FnMut(&[u8]) -> Result<()> {
    let mut delays = Vec::new();
    move |payload| {
        let produced: u128 = str::from_utf8(&payload[..TIME_DIGITS])?.parse()?;
        if produced > 0 {
            delays.push(unix_micros().saturating_sub(produced).to_string());
        }
        if delays.len() == LOT {
            println!("{}", delays.join(" "));
            delays.clear();
        }
        Ok(())
    }
}

/// The median and p99 in milliseconds. Each instance keeps its last lot, which is not full.
fn percentiles(micros: &str) -> Result<[f64; 2]> {
    let mut delays = micros.split_whitespace().map(str::parse).collect::<Result<Vec<u32>, _>>()?;
    let produced = (PER_SECOND * MEASURED.as_secs()) as usize;
    ensure!(
        (produced * 995 / 1000..=produced).contains(&delays.len()),
        "{} of {produced} delays came",
        delays.len()
    );
    delays.sort_unstable();
    Ok([50, 99].map(|percent| f64::from(delays[delays.len() * percent / 100]) / 1e3))
}

fn unix_micros() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}

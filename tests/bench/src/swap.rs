//! What swaps cost a busy pipeline, and how soon one reaches a fleet.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_services::postgres::Postgres;
use weir_test_support::{Config, Host, Receiver, Record, Reply, Site, Usage, eventually, plugin};

use crate::{report::Figure, stage::Stage};

const SWAPS: u64 = 200;
const QUIET_MS: u64 = 20_000;
const FLEET_SWAPS: u64 = 10;
const KEYS: usize = 1_000;
/// Several seconds of work, topped up in small steps so that producing disturbs little.
const BACKLOG: usize = 10_000;
const TOP_UP_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let mut figures = under_load(stage)?;
    figures.push(Figure::millis("a swap reaches three hosts", across_a_fleet(stage)?).at_most(2_000.0));
    Ok(figures)
}

fn under_load(stage: &Stage) -> Result<Vec<Figure>> {
    let receiver = Receiver::start(|_| Reply::ok().after(Duration::from_millis(fastrand::u64(10..=30))));
    let (kafka, name) = (&stage.kafka, stage.kafka.topic("swap", 4));
    let mut host = Host::start(&config(stage, &name, &receiver));
    let (quiet, swaps) = (Duration::from_millis(stage.scaled(QUIET_MS)), stage.scaled(SWAPS).max(1));
    let is_over = AtomicBool::new(false);
    let keep_a_backlog = || {
        let mut sent = 0;
        while !is_over.load(Ordering::Relaxed) {
            let due = receiver.accepted_count() + BACKLOG;
            kafka.produce(&name, (sent..due).map(|n| Record::keyed((n % KEYS).to_string(), n.to_string())));
            sent = due;
            sleep(TOP_UP_INTERVAL);
        }
        sent
    };
    let measure = || -> Result<([Instant; 3], Usage)> {
        eventually("the host is warm", || receiver.accepted_count() > KEYS);
        let start = Instant::now();
        sleep(quiet);
        let first_swap = Instant::now();
        (0..swaps / 4).try_for_each(|number| swap(&host, &name, number, 1).map(drop))?;
        let early = host.usage();
        (swaps / 4..swaps).try_for_each(|number| swap(&host, &name, number, 1).map(drop))?;
        Ok(([start, first_swap, Instant::now()], early))
    };
    // Each has a thread, so that the load ends even if the measuring panics.
    let (times, sent) = thread::scope(|scope| {
        let load = scope.spawn(keep_a_backlog);
        let times = scope.spawn(measure).join();
        is_over.store(true, Ordering::Relaxed);
        (times.expect("measuring"), load.join().expect("producing"))
    });
    let ([start, first_swap, end], early) = times?;
    kafka.group(&name, &name).await_no_lag();
    let requests = receiver.requests();
    let repeats = requests.iter().filter(|request| request.earlier > 0).count();
    ensure!(
        (requests.len(), repeats) == (sent, 0),
        "{} requests for {sent}, {repeats} repeats",
        requests.len()
    );

    let mut figures = Vec::new();
    for (what, span) in [("without swaps", start..first_swap), ("during swaps", first_swap..end)] {
        let pairs = requests.windows(2).map(|pair| (pair[0].arrived, pair[1].arrived));
        let gaps: Vec<_> =
            pairs.filter(|(from, _)| span.contains(from)).map(|(from, to)| to - from).collect();
        let largest = *gaps.iter().max().context("nothing arrived: raise --scale")?;
        let gap = Figure::millis(format!("largest gap {what}"), largest);
        figures.push(if span.end == end { gap.at_most(50.0) } else { gap });
        figures.push(Figure::rate(what, gaps.len() as f64 / (span.end - span.start).as_secs_f64()));
    }
    figures.push(Figure::peak_memory("peak memory after a quarter of the swaps", early));
    figures.push(Figure::peak_memory("peak memory after all", host.usage()));
    Ok(figures)
}

fn across_a_fleet(stage: &Stage) -> Result<Duration> {
    let (site, receiver) = (Site::reserve(), Receiver::accepting());
    let store = Postgres::start(site.dir(), site.port())?;
    let name = stage.kafka.topic("fleet", 3);
    let config = config(stage, &name, &receiver).with(json!({ "store": { "url": store.url() } }));
    let hosts = [(); 3].map(|()| Host::start(&config));
    let group = stage.kafka.group(&name, &name);
    eventually("the three are members", || group.members().len() == hosts.len());
    let mut turns = (0..stage.scaled(FLEET_SWAPS).max(1)).zip(hosts.iter().cycle());
    turns.try_fold(Duration::ZERO, |slowest, (number, host)| {
        Ok(slowest.max(swap(host, &name, number, hosts.len())?))
    })
}

/// The pipeline and its group are named after the topic.
fn config(stage: &Stage, name: &str, receiver: &Receiver) -> Config {
    let keys = json!({
        "topics": [name], "handler": plugin("webhook"), "concurrency": 64,
        "settings": { "url": receiver.url() }, "allow": { "http": [receiver.url()] },
    });
    stage.kafka.config().pipeline(name, keys)
}

/// Swaps in a `webhook` with a digest of its own, and gives the time until all the hosts had followed.
fn swap(host: &Host, pipeline: &str, number: u64, hosts: usize) -> Result<Duration> {
    let custom_section = [[0, 10, 1, b'v'].as_slice(), &number.to_le_bytes()].concat();
    fs::write(host.dir().join("next.wasm"), [fs::read(plugin("webhook"))?, custom_section].concat())?;
    let mut command = host.command(&["swap", pipeline, "--handler", "next.wasm", "--json"]);
    let start = Instant::now();
    let output = command.output()?;
    let took = start.elapsed();
    ensure!(output.status.success(), "the swap failed: {}", String::from_utf8_lossy(&output.stderr));
    let change: Value = serde_json::from_slice(&output.stdout)?;
    let followed = change["hosts"].as_array().into_iter().flatten().filter(|host| host["problem"].is_null());
    ensure!(followed.count() == hosts, "not all {hosts} hosts followed: {change}");
    Ok(took)
}

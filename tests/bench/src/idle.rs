//! What pipelines cost while their topic is quiet, and how long many take to start and to stop.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use weir_test_support::{Config, Host, eventually_within, plugin};

use crate::{
    contender::{LIBRDKAFKA, cpu_of},
    orders,
    report::Figure,
    stage::{PARTITIONS, Stage, Topic},
};

const IDLE_PIPELINES: usize = 50;
const SETTLING: Duration = Duration::from_secs(20);
const ROUND: Duration = Duration::from_secs(10);

const MANY_PIPELINES: usize = 200;
const LONGEST_START: Duration = Duration::from_secs(300);
/// The default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    Ok([idle(stage), start_and_stop(stage)].into_iter().flatten().collect())
}

fn config<'a>(stage: &Stage, topic: &Topic, names: impl Iterator<Item = &'a String>) -> Config {
    let keys = json!({ "topics": [topic.name], "handler": plugin("validate") });
    names.fold(stage.kafka.config(), |config, name| config.pipeline(name, keys.clone()))
}

fn idle(stage: &Stage) -> Vec<Figure> {
    let topic = stage.fill("idle", PARTITIONS, 1000, orders::order);
    let groups: Vec<_> = (0..IDLE_PIPELINES).map(|_| stage.fresh_group(&topic)).collect();
    let mut host = Host::start(&config(stage, &topic, groups.iter().map(|group| &group.name)));
    groups.into_iter().for_each(|group| group.commits.await_no_lag());
    sleep(SETTLING);

    let rounds: Vec<_> = (0..stage.rounds).map(|_| percent_of_a_core(&mut host)).collect();
    let figures = vec![
        Figure::median("CPU", rounds.iter().map(|round| round.0), "% of a core").at_most(4.0),
        Figure::median("CPU of librdkafka's threads", rounds.iter().map(|round| round.1), "% of a core"),
        Figure::new("threads", host.threads().len() as f64, "threads"),
        Figure::peak_memory("peak memory", host.usage()).at_most(300.0),
    ];
    host.stop();
    figures
}

/// Of the whole process, and of librdkafka's threads.
fn percent_of_a_core(host: &mut Host) -> (f64, f64) {
    let before = (host.usage().cpu, cpu_of(&host.threads(), LIBRDKAFKA));
    sleep(ROUND);
    let after = (host.usage().cpu, cpu_of(&host.threads(), LIBRDKAFKA));
    let percent = |from, to: Duration| to.saturating_sub(from).div_duration_f64(ROUND) * 100.0;
    (percent(before.0, after.0), percent(before.1, after.1))
}

/// From an empty `data_dir`, with new groups and no side topics yet.
fn start_and_stop(stage: &Stage) -> Vec<Figure> {
    let topic = Topic { name: stage.kafka.topic("many", PARTITIONS), records: 0 };
    let names = Vec::from_iter((0..MANY_PIPELINES).map(|number| stage.kafka.name(&format!("many-{number}"))));
    let mut host = Host::install(&config(stage, &topic, names.iter()));
    let began = Instant::now();
    host.run();
    // A pipeline is given partitions by its own group, and by that of its side topics.
    eventually_within(LONGEST_START, "every pipeline has its partitions", || {
        host.assert_running();
        host.admin_status("/readyz") == Some(200)
            && host.log().matches(" assigned ").count() >= 2 * names.len()
    });
    let (up, usage, stopping) = (began.elapsed(), host.usage(), Instant::now());
    host.stop();
    let seconds =
        |what, time: Duration| Figure::new(format!("{MANY_PIPELINES} {what}"), time.as_secs_f64(), "s");
    vec![
        seconds("pipelines start", up).at_most(20.0),
        seconds("pipelines stop", stopping.elapsed()).at_most(DRAIN_TIMEOUT.as_secs_f64()),
        Figure::peak_memory(format!("peak memory of {MANY_PIPELINES}"), usage),
    ]
}

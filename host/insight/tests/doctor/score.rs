//! The doctor's score on generated incidents, and on healthy pipelines.
//!
//! `WEIR_INCIDENTS` sets how many incidents there are, or with `FROM..TO` their seeds. `--nocapture` prints the table.

use std::{collections::BTreeMap, ops::Range, thread};

use fastrand::Rng;
use weir_insight::doctor::{Cause, Diagnosis};

use crate::incidents::{FAULTS, OVERLOADS, Pipeline, Shape};

const USUAL_COUNT: u64 = 1000;
/// In seconds: when the cause must be right, how long the incident lasts, and how long the advice may outlast it.
const DEADLINE: usize = 30;
const LENGTH: usize = 40;
const AFTERMATH: usize = 35;

struct Outcome {
    seed: u64,
    planted: Vec<Cause>,
    is_fresh: bool,
    at_deadline: Cause,
    /// The second from which it stayed right until the deadline.
    right_from: Option<usize>,
    is_called_healthy: bool,
    outlasts: bool,
}

fn seeds() -> Range<u64> {
    let text = std::env::var("WEIR_INCIDENTS").unwrap_or(USUAL_COUNT.to_string());
    let (from, to) = text.split_once("..").unwrap_or(("0", &text));
    from.parse().unwrap()..to.parse().unwrap()
}

fn each<T: Send>(seeds: Range<u64>, run: fn(u64) -> T) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let part = |first| Vec::from_iter(seeds.clone().skip(first).step_by(threads).map(run));
        let parts = Vec::from_iter((0..threads).map(|first| scope.spawn(move || part(first))));
        parts.into_iter().flat_map(|part| part.join().unwrap()).collect()
    })
}

fn second(pipeline: &mut Pipeline) -> Diagnosis {
    pipeline.second();
    let diagnosis = pipeline.ward.diagnose();
    if seeds().count() == 1 {
        println!(
            "{:?} {:?} {:?}",
            pipeline.ward.clock.get(),
            diagnosis.finding.cause,
            diagnosis.finding.evidence
        );
    }
    diagnosis
}

fn incident(seed: u64) -> Outcome {
    let (mut rng, all) = (Rng::with_seed(seed), [&FAULTS[..], &OVERLOADS[..]].concat());
    let count = if rng.u8(..5) == 0 { 2 } else { 1 };
    let mut planted = rng.choose_multiple(all, count);
    rng.shuffle(&mut planted);
    let mut shape = Shape::random(&mut rng, &planted);
    while planted.contains(&Cause::ConcurrencyCeiling)
        && shape.rate * shape.latency < 1.3 * shape.hosts as f64
    {
        shape = Shape::random(&mut rng, &planted);
    }
    if seeds().count() == 1 {
        println!("{planted:?} {shape:?}");
    }
    let (is_fresh, calm) = (rng.u8(..7) == 0, rng.usize(25..60));
    let mut pipeline = Pipeline::new(shape, rng);
    if is_fresh {
        // The trouble began before the hosts did.
        planted.iter().for_each(|cause| pipeline.plant(*cause));
        let silent =
            Vec::from_iter(pipeline.ward.hosts.iter_mut().map(|it| std::mem::replace(&mut it.silent, true)));
        (0..pipeline.rng.usize(..10)).for_each(|_| pipeline.second());
        pipeline.ward.hosts.iter_mut().zip(silent).for_each(|(host, silent)| host.silent = silent);
    } else {
        (0..calm).for_each(|_| pipeline.second());
        planted.iter().for_each(|cause| pipeline.plant(*cause));
    }
    let (mut said, mut lags) = (Vec::new(), Vec::new());
    for _ in 0..LENGTH {
        said.push(second(&mut pipeline).finding.cause);
        lags.push(pipeline.ward.true_lag() as f64);
    }
    // The lowest lag of five seconds has grown in each of the last two quarters of a minute, and by two seconds' traffic and ten messages in all.
    let is_losing = |at: usize| {
        let lowest = |at: usize| lags[at.saturating_sub(4)..=at].iter().copied().fold(f64::MAX, f64::min);
        let [first, middle, last] = [at + 1 - DEADLINE, at - DEADLINE / 2, at].map(lowest);
        first < middle
            && middle < last
            && last - first >= (2.0 * shape.rate + shape.rate * shape.burst.as_secs_f64()).max(10.0)
    };
    let is_called_healthy = (DEADLINE - 1..LENGTH).any(|at| said[at] == Cause::Healthy && is_losing(at));
    let right_for = said[..DEADLINE].iter().rev().take_while(|cause| planted.contains(cause)).count();

    pipeline.heal();
    (1..AFTERMATH).for_each(|_| pipeline.second());
    // These stay true of the backlog that is left.
    let of_backlog = [
        Cause::PlannedBacklog,
        Cause::HotKey,
        Cause::NoisyTenant,
        Cause::ConcurrencyCeiling,
        Cause::HotPartition,
    ];
    let is_gone = |cause: Cause| planted.contains(&cause) && !of_backlog.contains(&cause);
    let outlasts = second(&mut pipeline).findings().any(|finding| is_gone(finding.cause));
    let right_from = (right_for > 0).then_some(DEADLINE + 1 - right_for);
    Outcome {
        seed,
        planted,
        is_fresh,
        at_deadline: said[DEADLINE - 1],
        right_from,
        is_called_healthy,
        outlasts,
    }
}

fn report<'a>(name: &str, outcomes: impl Iterator<Item = &'a Outcome>) -> f64 {
    let outcomes = Vec::from_iter(outcomes);
    let mut times = Vec::from_iter(outcomes.iter().filter_map(|it| it.right_from));
    times.sort_unstable();
    let (share, at) =
        (times.len() as f64 / outcomes.len() as f64, |percent| times.get(times.len() * percent / 100));
    let mut wrong = BTreeMap::<_, Vec<_>>::new();
    for it in outcomes.iter().filter(|it| it.right_from.is_none()) {
        wrong.entry(it.at_deadline).or_default().push(it.seed);
    }
    let wrong = wrong.iter().map(|(cause, seeds)| format!(" {cause:?} {} (seed {})", seeds.len(), seeds[0]));
    let (count, wrong) = (outcomes.len(), String::from_iter(wrong));
    println!("{name:20} {count:5} {:5.1}%  median {:?} s, p95 {:?} s;{wrong}", share * 100.0, at(50), at(95));
    share
}

#[test]
fn the_first_cause_is_right_within_thirty_seconds() {
    let outcomes = each(seeds(), incident);
    for cause in FAULTS.into_iter().chain(OVERLOADS) {
        report(&format!("{cause:?}"), outcomes.iter().filter(|it| it.planted == [cause]));
    }
    report("pairs", outcomes.iter().filter(|it| it.planted.len() == 2));
    report("fresh hosts", outcomes.iter().filter(|it| it.is_fresh));
    let share = report("all", outcomes.iter());
    let seeds_of = |holds: fn(&Outcome) -> bool| {
        Vec::from_iter(outcomes.iter().filter(|it| holds(it)).map(|it| it.seed))
    };
    let (called_healthy, outlasting) = (seeds_of(|it| it.is_called_healthy), seeds_of(|it| it.outlasts));
    println!(
        "called healthy while losing ground: {called_healthy:?}; still named afterwards: {outlasting:?}"
    );
    assert!(share >= 0.95 && called_healthy.is_empty());
    assert!(outlasting.len() * 100 <= outcomes.len());
}

/// What the doctor first said against it, in two minutes.
fn healthy(seed: u64) -> Option<(u64, Cause)> {
    let mut rng = Rng::with_seed(!seed);
    let shape = Shape::random(&mut rng, &[]);
    if seeds().count() == 1 {
        println!("{shape:?}");
    }
    let [traffic_from, swap_at, transaction_every] = [rng.usize(..30), rng.usize(..240), rng.usize(2..30)];
    let mut pipeline = Pipeline::new(shape, rng);
    (0..120).find_map(|at| {
        pipeline.set_rate(if at < traffic_from { 0.0 } else { shape.rate });
        if at == swap_at {
            pipeline.ward.swap_handler(Some("v2"));
        }
        if transaction_every <= 3 && at % transaction_every == 0 {
            pipeline.ward.set_transaction(0, true);
        }
        let diagnosis = second(&mut pipeline);
        let is_advice = |cause| !matches!(cause, Cause::Healthy | Cause::Measuring | Cause::PlannedBacklog);
        diagnosis
            .findings()
            .map(|finding| finding.cause)
            .find(|cause| is_advice(*cause))
            .map(|cause| (seed, cause))
    })
}

#[test]
fn no_healthy_pipeline_gets_advice() {
    let Range { start, end } = seeds();
    let advised = each(start..start + (end - start).div_ceil(4), healthy);
    assert_eq!(Vec::from_iter(advised.into_iter().flatten()), []);
}

//! Carries out a plan. Faults overlap, but only one broker is away at a time.

use std::{
    sync::atomic::Ordering,
    thread::{self, ScopedJoinHandle, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use weir_services::Postgres;
use weir_test_support::{Condition, Host, Signal, eventually, output_of, plugin};

use crate::{
    plan::{Fault, Kind},
    stage::{Pipeline, Stage},
};

/// So many messages in a row show that the hosts are at work.
pub const FLOWING: usize = 200;
const FLOW_DEADLINE: Duration = Duration::from_secs(30);

/// Returns when the last fault is healed.
pub fn strike_all(stage: &Stage, plan: &[Fault]) -> Result<()> {
    let began = Instant::now();
    thread::scope(|scope| {
        let mut struck = Vec::new();
        for fault in plan {
            struck.extract_if(.., |fault| ScopedJoinHandle::is_finished(fault)).try_for_each(outcome)?;
            sleep(fault.at.saturating_sub(began.elapsed()));
            let Fault { kind, target, relay, lasts, .. } = fault;
            let second = began.elapsed().as_secs();
            println!("{second:>5} s  {kind:?} (target {target}, relay {relay:?}, {lasts:.1?})");
            struck.push(scope.spawn(|| strike(stage, fault)));
        }
        struck.into_iter().try_for_each(outcome)
    })
}

fn outcome(fault: ScopedJoinHandle<Result<()>>) -> Result<()> {
    fault.join().map_err(|_| anyhow!("a fault went wrong"))?
}

fn strike(stage: &Stage, fault: &Fault) -> Result<()> {
    let host = &stage.hosts[fault.target];
    match fault.kind {
        Kind::KillHost => {
            let mut host = host.lock();
            host.kill();
            sleep(fault.lasts);
            run_again(stage, fault.target, &mut host);
        }
        Kind::FreezeHost => {
            let mut host = host.lock();
            host.freeze();
            sleep(fault.lasts);
            host.thaw();
        }
        Kind::RestartHostsInTurn => {
            for (number, mut host) in stage.hosts.iter().map(Mutex::lock).enumerate() {
                host.stop();
                run_again(stage, number, &mut host);
            }
        }
        Kind::CutConnections => disturb(stage, fault, Condition::Cut),
        Kind::StallConnections => disturb(stage, fault, Condition::Stalled),
        Kind::SlowConnections => disturb(stage, fault, Condition::Slow(Duration::from_millis(300))),
        Kind::KillBroker => {
            let broker = &mut stage.brokers.lock()[fault.target];
            broker.stop(Signal::KILL)?;
            sleep(fault.lasts);
            broker.start()?;
        }
        Kind::FreezeBroker => {
            let broker = &stage.brokers.lock()[fault.target];
            broker.signal(Signal::STOP)?;
            sleep(fault.lasts);
            broker.signal(Signal::CONT)?;
        }
        Kind::RestartBrokersInTurn => {
            for broker in stage.brokers.lock().iter_mut() {
                broker.stop(Signal::TERM)?;
                broker.start()?;
            }
        }
        Kind::StopStore => crash(&mut stage.store.lock(), fault)?,
        Kind::StopShopDatabase => crash(&mut stage.shop.lock(), fault)?,
        Kind::MigrateColumn => migrate(stage)?,
        Kind::ReceiverOutage(status) => stage.downstream.fail(status, fault.lasts),
        Kind::Swap => swap(stage, fault),
    }
    Ok(())
}

/// It need not be ready, since what it needs may be away.
fn run_again(stage: &Stage, number: usize, host: &mut Host) {
    stage.downstream.note_start_of(number);
    host.run();
    eventually("the host answers", || {
        host.assert_running();
        host.admin_status("/healthz").is_some()
    });
}

fn disturb(stage: &Stage, fault: &Fault, condition: Condition) {
    let all = stage.relays[fault.target].lock();
    let relays = fault.relay.map_or(&all[..], |relay| &all[relay..=relay]);
    relays.iter().for_each(|relay| relay.set(condition));
    sleep(fault.lasts);
    relays.iter().for_each(|relay| relay.set(Condition::Sound));
}

fn crash(database: &mut Postgres, fault: &Fault) -> Result<()> {
    database.stop()?;
    sleep(fault.lasts);
    database.restart()
}

/// Some faults prove nothing while other faults keep the hosts from working, so they wait a while.
pub fn await_growth(by: usize, count: impl Fn() -> usize) {
    let (goal, began) = (count() + by, Instant::now());
    while count() < goal && began.elapsed() < FLOW_DEADLINE {
        sleep(Duration::from_millis(250));
    }
}

/// The balance begins as a `real`. Each of these types holds the large amounts that follow, and a `real` does not.
fn migrate(stage: &Stage) -> Result<()> {
    const TYPES: [&str; 3] = ["numeric(18, 2)", "bigint", "double precision"];
    let effects = || stage.shop.lock().sql("SELECT count(*) FROM effects").ok()?.parse().ok();
    await_growth(FLOWING, || effects().unwrap_or(0));
    let shop = stage.shop.lock();
    let next = TYPES[stage.migrations.load(Ordering::SeqCst) % TYPES.len()];
    shop.sql(&format!("ALTER TABLE accounts ALTER balance TYPE {next}"))?;
    stage.migrations.fetch_add(1, Ordering::SeqCst);
    Ok(())
}

/// Each swap posts to a path of its own. Its answer is not judged: any host may be away, the one asked too.
fn swap(stage: &Stage, fault: &Fault) {
    let pipeline = if fault.relay.is_some() { Pipeline::Orders } else { Pipeline::Mail }.name();
    let url = format!("url={}/{pipeline}/swap-{}", stage.downstream.receiver.url(), fault.at.as_millis());
    let host = stage.hosts[fault.target].lock();
    output_of(host.command(&["swap", pipeline, "--handler", &plugin("webhook"), "--set", &url]));
}

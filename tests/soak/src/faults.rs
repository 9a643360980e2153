//! Carries out a plan. Faults overlap, but only one broker is away at a time.

use std::{
    sync::atomic::Ordering,
    thread::{self, ScopedJoinHandle, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use weir_services::Postgres;
use weir_test_support::{Condition, Host, Signal, eventually, eventually_within, output_of, plugin};

use crate::{
    plan::{BROKERS, Fault, Kind, ROUNDS},
    stage::{POSTERS, Pipeline, Stage},
};

/// So many messages in a row show that the hosts are at work.
pub const FLOWING: usize = 200;
const FLOW_DEADLINE: Duration = Duration::from_secs(30);
/// Time enough to connect and to be handed messages.
const ROUND: Duration = Duration::from_millis(1500);
/// Other faults may keep a host from its store for long.
const RESUME_DEADLINE: Duration = Duration::from_secs(300);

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
        Kind::FreezeHost | Kind::FreezeHostForLong => {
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
        Kind::KillBroker | Kind::StopBroker => {
            let _turn = stage.broker_turn.lock();
            let node = stage.brokers.node_for(fault)?;
            stage
                .brokers
                .stop(node, if fault.kind == Kind::KillBroker { Signal::KILL } else { Signal::TERM })?;
            sleep(fault.lasts);
            stage.brokers.start(node)?;
        }
        Kind::FreezeBroker | Kind::FreezeBrokerForLong => {
            let _turn = stage.broker_turn.lock();
            let node = stage.brokers.node_for(fault)?;
            stage.brokers.signal(node, Signal::STOP)?;
            sleep(fault.lasts);
            stage.brokers.signal(node, Signal::CONT)?;
        }
        Kind::RestartBrokersInTurn => {
            let _turn = stage.broker_turn.lock();
            for node in 0..BROKERS {
                stage.brokers.stop(node, Signal::TERM)?;
                stage.brokers.start(node)?;
            }
        }
        Kind::StopStore => crash(&mut stage.store.lock(), fault)?,
        Kind::StopShopDatabase => crash(&mut stage.shop.lock(), fault)?,
        Kind::MigrateColumn => migrate(stage)?,
        Kind::ReceiverOutage(status) => stage.downstream.fail(status, || sleep(fault.lasts)),
        Kind::Swap => swap(stage, fault),
        Kind::CrashLoop => crash_in_a_loop(stage, fault.target),
        Kind::FlapConnections => stage.downstream.fail(503, || flap(stage)),
        Kind::Pause => pause(stage, fault),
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

/// With the others down, each run of the host is handed what the last one held.
fn crash_in_a_loop(stage: &Stage, target: usize) {
    let mut hosts = Vec::from_iter(stage.hosts.iter().map(Mutex::lock));
    hosts.iter_mut().for_each(|host| host.kill());
    for _ in 0..ROUNDS {
        run_again(stage, target, &mut hosts[target]);
        sleep(ROUND);
        hosts[target].kill();
    }
    hosts.iter_mut().enumerate().for_each(|(number, host)| run_again(stage, number, host));
}

fn flap(stage: &Stage) {
    let all = Vec::from_iter(stage.relays.iter().map(Mutex::lock));
    let set = |condition| all.iter().flat_map(|own| &own[..BROKERS]).for_each(|relay| relay.set(condition));
    for _ in 0..ROUNDS {
        set(Condition::Cut);
        sleep(Duration::from_millis(50));
        set(Condition::Sound);
        sleep(ROUND);
    }
}

/// The pause may be thwarted. A host that is cut off keeps it for later, so the same host lifts it.
fn pause(stage: &Stage, fault: &Fault) {
    let order =
        |verb| stage.hosts[fault.target].lock().weir(&[verb, Pipeline::ALL[fault.target].name()]).code;
    order("pause");
    sleep(fault.lasts);
    eventually_within(RESUME_DEADLINE, "the pipeline is resumed", || order("resume") == Some(0));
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

/// Each swap posts to a path of its own, from an async handler or a plain one. Its answer is not judged: any
/// host may be away, the one asked too.
fn swap(stage: &Stage, fault: &Fault) {
    let pipeline = if fault.relay.is_some() { Pipeline::Orders } else { Pipeline::Mail }.name();
    let url = format!("url={}/{pipeline}/swap-{}", stage.downstream.receiver.url(), fault.at.as_millis());
    let handler = plugin(POSTERS[usize::from(fault.at.subsec_millis() % 2 == 1)]);
    let host = stage.hosts[fault.target].lock();
    output_of(host.command(&["swap", pipeline, "--handler", &handler, "--set", &url]));
}

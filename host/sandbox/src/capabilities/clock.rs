//! Tokio's timers count whole milliseconds, which makes a wait of five last
//! six, so guests' waits are timed by a thread of their own.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io,
    task::{Poll, Waker},
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Waits that end close together end in one round, so that the thread does not wake for each. The
/// more guests wait, the longer a round may be, up to this.
const LONGEST_ROUND: Duration = Duration::from_micros(250);
const ROUND_PER_WAIT: Duration = Duration::from_nanos(500);
/// Far beyond any call's timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

static ALARMS: Mutex<Alarms> =
    Mutex::new(Alarms { set: BTreeMap::new(), serial: 0, next_round: None, has_thread: false });
static SOONER: Condvar = Condvar::new();

struct Alarms {
    /// One for each instance that sleeps.
    set: BTreeMap<(Instant, u64), Waker>,
    serial: u64,
    next_round: Option<Instant>,
    has_thread: bool,
}

impl Alarms {
    fn round(&self) -> Duration {
        round(self.set.len())
    }
}

/// The thread serves the whole process, and sleeps while no guest waits.
pub(crate) fn start() -> io::Result<()> {
    let mut alarms = ALARMS.lock();
    if !alarms.has_thread {
        thread::Builder::new().name("weir-clock".into()).spawn(ring)?;
        alarms.has_thread = true;
    }
    Ok(())
}

fn ring() {
    let (mut alarms, mut due) = (ALARMS.lock(), Vec::new());
    loop {
        let now = Instant::now();
        while let Some(alarm) = alarms.set.first_entry().filter(|alarm| alarm.key().0 <= now) {
            due.push(alarm.remove());
        }
        MutexGuard::unlocked(&mut alarms, || due.drain(..).for_each(Waker::wake));
        alarms.next_round = alarms.set.first_key_value().map(|((at, _), _)| (*at).max(now + alarms.round()));
        match alarms.next_round {
            Some(at) => _ = SOONER.wait_until(&mut alarms, at),
            None => SOONER.wait(&mut alarms),
        }
    }
}

/// Is in the set from its first poll until it rings or is dropped.
struct Alarm {
    at: Instant,
    serial: Option<u64>,
}

impl Alarm {
    /// Even a wait of nothing yields once, so a guest that loops on it keeps no worker from its sockets.
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        let alarms = &mut *ALARMS.lock();
        if self.serial.take_if(|serial| !alarms.set.contains_key(&(self.at, *serial))).is_some() {
            return Poll::Ready(());
        }
        alarms.serial += 1;
        alarms.set.insert((self.at, *self.serial.get_or_insert(alarms.serial)), waker.clone());
        if alarms.next_round.is_none_or(|round| self.at + alarms.round() < round) {
            alarms.next_round = Some(self.at);
            SOONER.notify_one();
        }
        Poll::Pending
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            let _waker = ALARMS.lock().set.remove(&(self.at, serial));
        }
    }
}

/// How far apart the rounds may be, with this many waits.
pub(crate) fn round(waits: usize) -> Duration {
    ROUND_PER_WAIT.saturating_mul(waits.try_into().unwrap_or(u32::MAX)).min(LONGEST_ROUND)
}

pub(crate) fn after(start: Instant, nanoseconds: u64) -> Instant {
    start + Duration::from_nanos(nanoseconds).min(LONGEST_WAIT)
}

pub(crate) async fn sleep_until(at: Instant) {
    let mut alarm = Alarm { at, serial: None };
    poll_fn(|context| alarm.poll(context.waker())).await;
}

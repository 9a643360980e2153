//! What a real host puts between an answer and the engine: timers, its own queue, and stalls.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::plant::{MS, SECOND};

/// As the host's probe has it.
const CPU_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Machine {
    /// Answers are dealt with one after another, for this long each.
    work: Duration,
    /// What the process's CPU use reads while that never rests. Other processes have the remainder.
    share_of_cores: f64,
    /// Several times a second it stands still, for up to this long.
    longest_stall: Duration,
    clock: Option<Clock>,
}

#[derive(Clone)]
struct Clock {
    began: Instant,
    free_at: Instant,
    next_stall: Instant,
    read_at: Instant,
    worked: Duration,
    cpu: f64,
}

impl Machine {
    /// Has time to spare, but shares its cores.
    pub fn shared() -> Self {
        Self { work: MS / 10, share_of_cores: 0.5, longest_stall: 12 * MS, clock: None }
    }

    /// Stands still for a fifth of the time, as at a CPU quota.
    pub fn throttled() -> Self {
        Self { longest_stall: 100 * MS, ..Self::shared() }
    }

    pub fn saturating_at(calls_per_second: u32, share_of_cores: f64) -> Self {
        Self { work: SECOND / calls_per_second, share_of_cores, longest_stall: 4 * MS, clock: None }
    }

    /// When the engine hears of an answer that was given `at`.
    pub fn hears(&mut self, at: Instant, rng: &mut Rng) -> Instant {
        let (work, longest_stall, clock) = (self.work, self.longest_stall, self.clock(at));
        let tick = clock.began + MS * ((at - clock.began).as_millis() as u32 + 1);
        clock.free_at = clock.free_at.max(tick) + work;
        clock.worked += work;
        if clock.free_at >= clock.next_stall {
            clock.free_at += longest_stall.mul_f64(rng.f64());
            clock.next_stall = clock.free_at + MS * rng.u32(..400);
        }
        clock.free_at
    }

    pub fn cpu(&mut self, now: Instant) -> f64 {
        let (share_of_cores, clock) = (self.share_of_cores, self.clock(now));
        if now - clock.read_at >= CPU_WINDOW {
            clock.cpu = share_of_cores * clock.worked.div_duration_f64(now - clock.read_at);
            (clock.read_at, clock.worked) = (now, Duration::ZERO);
        }
        clock.cpu
    }

    fn clock(&mut self, now: Instant) -> &mut Clock {
        let worked = Duration::ZERO;
        self.clock.get_or_insert(Clock {
            began: now,
            free_at: now,
            next_stall: now,
            read_at: now,
            worked,
            cpu: 0.0,
        })
    }
}

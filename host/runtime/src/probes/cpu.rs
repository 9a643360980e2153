//! This process's CPU time, over the cores that it may use. A container's quota counts.

use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// Long enough that the burst of a slow start does not pass for a shortage.
const WINDOW: Duration = Duration::from_secs(2);

/// One for all pipelines, since the kernel adds up every thread's time for each reading.
static PROBE: LazyLock<Mutex<CpuProbe>> = LazyLock::new(|| Mutex::new(CpuProbe::new(Instant::now())));

pub fn share(now: Instant) -> f64 {
    PROBE.lock().read(now)
}

struct CpuProbe {
    cores: f64,
    mark: (Instant, Duration),
    share: f64,
}

impl CpuProbe {
    fn new(now: Instant) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from) as f64;
        Self { cores, mark: (now, cpu_time()), share: 0.0 }
    }

    fn read(&mut self, now: Instant) -> f64 {
        let (since, before) = self.mark;
        if now - since >= WINDOW {
            self.mark = (now, cpu_time());
            self.share =
                (self.mark.1.saturating_sub(before).div_duration_f64(now - since) / self.cores).min(1.0);
        }
        self.share
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

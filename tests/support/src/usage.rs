//! What a live process has used, from Linux's `/proc`.

use std::{fs, time::Duration};

/// `/proc` counts time in hundredths of a second, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub peak_rss_bytes: u64,
    /// User and system time, over all threads.
    pub cpu: Duration,
}

impl Usage {
    pub(crate) fn of(pid: u32) -> Self {
        Self::read(pid).unwrap_or_else(|| panic!("/proc has no figures for process {pid}"))
    }

    pub(crate) fn by_thread(pid: u32) -> Vec<(String, Duration)> {
        let thread = |task: fs::DirEntry| {
            let read = |file| fs::read_to_string(task.path().join(file)).ok();
            let nanos = read("schedstat")?.split(' ').next()?.parse().ok()?;
            Some((read("comm")?.trim().to_owned(), Duration::from_nanos(nanos)))
        };
        fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().filter_map(thread).collect()
    }

    fn read(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        let peak_kib: u64 = peak.split_whitespace().next()?.parse().ok()?;

        // utime and stime are the 12th and 13th fields after the command's name.
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = times.map(|field| field.parse::<u32>().ok()).sum::<Option<u32>>()?;
        Some(Self { peak_rss_bytes: peak_kib * 1024, cpu: TICK * ticks })
    }
}

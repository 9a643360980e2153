//! Counts one thread's page faults, which tell cheaply that a guest may have written to new pages.

use std::{fs::File, os::unix::fs::FileExt};

/// Enough for the fields up to the major faults.
const STAT_BYTES: usize = 256;

/// It must stay on the thread that first reads it.
#[derive(Default)]
pub(crate) struct PageFaults {
    stat: Option<File>,
    seen: usize,
}

impl PageFaults {
    /// Those since the last reading. `None` where the kernel does not tell.
    pub fn read_new(&mut self) -> Option<usize> {
        if self.stat.is_none() {
            self.stat = File::open("/proc/thread-self/stat").ok();
        }
        let mut stat = [0; STAT_BYTES];
        let length = self.stat.as_ref()?.read_at(&mut stat, 0).ok()?;
        let total = parse(&stat[..length])?;
        Some(total.saturating_sub(std::mem::replace(&mut self.seen, total)))
    }
}

/// The second field is the thread's name, in brackets. Minor faults are the 10th, and major ones the 12th.
fn parse(stat: &[u8]) -> Option<usize> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    let (minor, major): (usize, usize) = (fields.nth(7)?.parse().ok()?, fields.nth(1)?.parse().ok()?);
    Some(minor + major)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_are_read_whatever_the_thread_is_called() {
        assert_eq!(parse(b"41 (a) 1 (b) R 40 40 26 0 -1 4194304 2852 6550 7 0 15 21"), Some(2859));
        assert_eq!(parse(b"41 (worker) R 40"), None);
    }
}

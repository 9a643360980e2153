//! How much memory this process uses, and how much its machine and container have left.
//!
//! A container that reaches its limit is often ended whole, with the host in it.

use std::{
    fs,
    path::{Path, PathBuf},
};

const CGROUPS: &str = "/sys/fs/cgroup";

/// The control groups around this process that limit memory, each with its limit.
pub struct Free(Vec<(PathBuf, u64)>);

impl Free {
    pub fn find() -> Self {
        Self::under(Path::new(CGROUPS), &fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
    }

    fn under(root: &Path, memberships: &str) -> Self {
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
        let groups = Path::new(own).ancestors().map(|group| root.join(group));
        Self(
            groups
                .filter_map(|group| Some((group.clone(), number(&group.join("memory.max"), "")?)))
                .collect(),
        )
    }

    pub fn bytes(&self) -> u64 {
        let machine = number(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
        self.0
            .iter()
            .filter_map(|(group, limit)| left_in(group, *limit))
            .chain(machine)
            .min()
            .unwrap_or(u64::MAX)
    }
}

/// Cached files count as free, since the kernel gives them up.
fn left_in(group: &Path, limit_bytes: u64) -> Option<u64> {
    let stat = group.join("memory.stat");
    let cached = number(&stat, "active_file ")? + number(&stat, "inactive_file ")?;
    Some(limit_bytes.saturating_sub(number(&group.join("memory.current"), "")?.saturating_sub(cached)))
}

/// Without the program's own code, which it shares with the host.
pub fn used_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = |label| number_in(&status, label);
    (kib("RssAnon:").or_else(|| kib("VmRSS:")).unwrap_or(0) + kib("VmSwap:").unwrap_or(0)) << 10
}

fn number(file: &Path, label: &str) -> Option<u64> {
    number_in(&fs::read_to_string(file).ok()?, label)
}

/// The first word after the label that begins a line.
fn number_in(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_around_the_process_sets_what_is_free() {
        let root = tempfile::tempdir().unwrap();
        for (group, limit) in [("", "5000"), ("pod", "1000"), ("pod/weir", "max")] {
            let group = root.path().join(group);
            fs::create_dir_all(&group).unwrap();
            fs::write(group.join("memory.max"), format!("{limit}\n")).unwrap();
            fs::write(group.join("memory.current"), "900\n").unwrap();
            fs::write(group.join("memory.stat"), "anon 600\ninactive_file 200\nactive_file 100\n").unwrap();
        }
        assert_eq!(Free::under(root.path(), "0::/pod/weir\n").bytes(), 400);
        assert_eq!(Free::under(root.path(), "0::/\n").bytes(), 4400);
    }
}

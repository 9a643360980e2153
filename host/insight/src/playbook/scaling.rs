//! From a level to a number of hosts and partitions.
//!
//! Factors apply to the group as it was when the trouble began, so advice that nobody follows does
//! not compound. The advice never falls before the level is green.

use std::time::Duration;

use weir_core::Level;

use super::{Advice, Reading, Rules};

/// How long a scale-out counts as recent, and how long surplus hosts count as surplus.
const RECENT: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(super) struct Scaling {
    /// When the advice last moved, or the calm began.
    moved_at: Duration,
    was_calm: bool,
    step_down: usize,
    between_steps_down: Duration,
    hosts: usize,
    scaled_out_at: Option<Duration>,
}

/// The level's factor on `hosts`, rounded up.
pub(super) fn scaled(hosts: usize, level: Level) -> usize {
    let tenths = match level {
        Level::Green => 10,
        Level::Yellow => 12,
        Level::Orange => 15,
        Level::Red => 20,
    };
    hosts.saturating_mul(tenths).div_ceil(10)
}

impl Scaling {
    pub fn resume(advice: &Advice, now: Duration) -> Self {
        let scaled_out_at = advice.scaled_out_recently.then_some(now);
        Self { moved_at: now, hosts: advice.usual_replicas.unwrap_or(0), scaled_out_at, ..Self::default() }
    }

    /// Brings the rest of `advice` into line with its level.
    pub fn advise(
        &mut self,
        advice: &mut Advice,
        rules: &Rules,
        reading: &Reading,
        losing: bool,
        now: Duration,
    ) {
        let (hosts, is_calm) = (reading.hosts.max(1), advice.level == Level::Green);
        if !is_calm && (1..hosts).contains(&self.hosts) {
            self.scaled_out_at = Some(now);
        }
        advice.scaled_out_recently = self.scaled_out_at.is_some_and(|at| now - at < RECENT);
        let before = advice.replicas;
        if is_calm {
            self.come_down(advice, rules, hosts, now);
        } else {
            self.go_up(advice, rules, reading, losing, now);
        }
        let most = if reading.hosts_share_queues { usize::MAX } else { reading.partitions.max(1) };
        advice.replicas = advice.replicas.clamp(1, most);
        if advice.replicas != before {
            self.moved_at = now;
        }
        let partitions_help = !reading.more_hosts_are_no_help && !reading.hosts_share_queues;
        advice.partitions = (advice.level >= Level::Orange && partitions_help)
            .then(|| advice.partitions.unwrap_or(scaled(reading.partitions, Level::Orange)));
        (self.hosts, self.was_calm) = (hosts, is_calm);
    }

    fn go_up(&mut self, advice: &mut Advice, rules: &Rules, reading: &Reading, losing: bool, now: Duration) {
        let hosts = reading.hosts.max(1);
        let usual = *advice.usual_replicas.get_or_insert(hosts);
        if reading.more_hosts_are_no_help {
            advice.replicas = advice.replicas.clamp(usual.min(hosts), hosts);
            return;
        }
        let cool_down =
            if advice.level == Level::Yellow { rules.yellow_cool_down } else { rules.orange_cool_down };
        let was_not_enough = losing && hosts >= advice.replicas && now - self.moved_at >= cool_down;
        let base = if was_not_enough && !self.was_calm { hosts } else { usual };
        advice.replicas = advice.replicas.max(scaled(base, advice.level).min(hosts + rules.max_step));
    }

    fn come_down(&mut self, advice: &mut Advice, rules: &Rules, hosts: usize, now: Duration) {
        let Some(usual) = advice.usual_replicas else {
            advice.replicas = hosts;
            return;
        };
        let surplus = advice.replicas.saturating_sub(usual);
        if !self.was_calm {
            // Late, and in two steps at most: each costs a rebalance, and the trouble may return.
            let steps = if surplus > rules.max_step { 2 } else { 1 };
            (self.step_down, self.moved_at) = (surplus.div_ceil(steps), now);
            self.between_steps_down = rules.scale_down * 4 / 5 / steps as u32;
        }
        if now - self.moved_at >= self.between_steps_down {
            advice.replicas -= surplus.min(self.step_down);
        }
        // Hosts that stay for so long are meant to.
        if surplus == 0 && (hosts <= usual || now - self.moved_at >= RECENT) {
            advice.usual_replicas = None;
        }
    }
}

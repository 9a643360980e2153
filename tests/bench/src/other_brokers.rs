//! The fast path on a broker other than Kafka: `validate` beside that broker's bare client loop.

use anyhow::{Result, ensure};
use serde_json::json;
use weir_test_support::{Broker, Host, Process, Signal, plugin};

use crate::{
    contender::{Lap, yardstick},
    progress::Progress,
    race::take_turns,
    report::Figure,
    stage::Stage,
};

pub struct Course<'a> {
    /// Begins each figure's name.
    pub label: &'a str,
    pub broker: &'a dyn Broker,
    pub servers: &'a str,
    pub topic: &'a str,
    pub messages: u64,
    pub bare_loop: &'a str,
    pub commit_interval_ms: u64,
    /// Comes before each run.
    pub refill: &'a dyn Fn(),
    /// How many messages this group has consumed.
    pub consumed: &'a dyn Fn(&str) -> u64,
}

impl Course<'_> {
    pub fn race(&self, stage: &Stage) -> Result<Vec<Figure>> {
        let (names, mut laps) = (["bare loop", "Weir"].map(|name| format!("{name} on {}", self.label)), 0);
        let [bare, weir] = take_turns(stage, names.each_ref().map(String::as_str), |index| {
            laps += 1;
            self.lap(&self.broker.name(&format!("group-{laps}")), index == 1)
        })?;
        let figures = [&bare, &weir].into_iter().flat_map(|standing| standing.figures());
        Ok([weir.pace_over(&bare).at_least(0.7)].into_iter().chain(figures).collect())
    }

    fn lap(&self, group: &str, is_weir: bool) -> Result<Lap> {
        (self.refill)();
        let interval = format!("{}ms", self.commit_interval_ms);
        let keys =
            json!({ "topics": [self.topic], "handler": plugin("validate"), "commit_interval": interval });
        let host = Host::install(&self.broker.config().pipeline(group, keys));
        let mut command = match is_weir {
            true => host.command(&["run"]),
            false => yardstick(self.bare_loop, &[self.servers, self.topic, group])?,
        };
        let mut process = Process::spawn(command.env("RUST_LOG", "error,lapin=off"));
        let assert_alive = || assert_eq!(process.exit_status(), None, "the contender has exited");
        let progress = Progress::watch(|| (self.consumed)(group), 0..self.messages, assert_alive)?;
        // A queue's count runs a prefetch ahead of the acknowledgements.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let (usage, threads) = (process.usage(), process.threads());
        process.signal(Signal::TERM);
        process.wait();

        let left = self.broker.backlog(group, self.topic);
        ensure!(left == 0, "{left} messages were never acknowledged");
        let dead_letters = if is_weir { self.broker.count(&self.broker.side_topic(group, "dlq")) } else { 0 };
        ensure!(dead_letters == 0, "{dead_letters} messages became dead letters");
        let per_second = progress.rate_over(self.messages / 10..self.messages)?;
        Ok(Lap {
            messages: self.messages,
            per_second,
            cpu: usage.cpu,
            peak_rss_bytes: usage.peak_rss_bytes,
            threads,
        })
    }
}

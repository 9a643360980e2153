//! Hosts that see each other's state a second late, as heartbeats bring it.

use std::{collections::BTreeMap, time::Duration};

use weir_core::Level;
use weir_insight::{
    Advice, GroupFigures, HostView,
    alerts::{Kind, Member, Notice, Rules, Sight, Standing, Watch},
    doctor,
    doctor::Diagnosis,
};

pub const INTERVAL: u64 = 300;
pub const SLA: Duration = Duration::from_secs(600);
pub const RETENTION: Duration = Duration::from_secs(6000);

#[derive(Default)]
pub struct Host {
    watch: Watch,
    pub breaker_is_open: bool,
    pub dead_letters: u64,
    pub crashed: bool,
    pub has_no_webhook: bool,
}

pub struct Fleet {
    pub hosts: BTreeMap<&'static str, Host>,
    pub rules: Rules,
    pub level: Level,
    pub diagnosis: Diagnosis,
    pub store_is_down: bool,
    pub webhook_is_down: bool,
    pub now_ms: i64,
    stored: String,
    /// An alert's words are its place here.
    raised: Vec<Notice>,
}

impl Fleet {
    /// Past its start, and calm.
    pub fn of(names: &[&'static str]) -> Self {
        let kinds = vec![Kind::Level, Kind::Sla, Kind::Retention, Kind::Breaker, Kind::DeadLetters];
        let figures = GroupFigures {
            sla: SLA,
            retention: Some(RETENTION),
            hosts: 1,
            lag: Some(0),
            ..Default::default()
        };
        let mut fleet = Self {
            hosts: names.iter().map(|name| (*name, Host::default())).collect(),
            rules: Rules { kinds, interval: Duration::from_secs(INTERVAL) },
            level: Level::Green,
            diagnosis: Diagnosis {
                figures,
                ..doctor::diagnose("orders", &[HostView::default()], &Advice::default(), Default::default())
            },
            store_is_down: false,
            webhook_is_down: false,
            now_ms: 1_800_000_000_000,
            stored: "{}".to_owned(),
            raised: Vec::new(),
        };
        assert_eq!(fleet.run(10), []);
        fleet
    }

    pub fn host(&mut self, name: &'static str) -> &mut Host {
        self.hosts.entry(name).or_default()
    }

    /// Every host forgets all, and has a closed breaker and no dead letters.
    pub fn restart(&mut self) {
        self.hosts.values_mut().for_each(|host| *host = Host::default());
    }

    /// What the webhook took, and from whom.
    pub fn run(&mut self, seconds: u64) -> Vec<(&'static str, Kind, Level)> {
        self.notices(seconds).into_iter().map(|(host, notice)| (host, notice.kind, notice.level)).collect()
    }

    pub fn notices(&mut self, seconds: u64) -> Vec<(&'static str, Notice)> {
        (0..seconds).flat_map(|_| self.second()).collect()
    }

    fn second(&mut self) -> Vec<(&'static str, Notice)> {
        self.now_ms += 1000;
        let beat = |host: &Host| {
            let json = serde_json::to_string(host.watch.standing()).unwrap();
            let standing: Standing = serde_json::from_str(&json).unwrap();
            (
                !host.crashed,
                host.breaker_is_open,
                host.dead_letters,
                (!host.has_no_webhook).then_some(standing),
            )
        };
        let beats: Vec<_> = self.hosts.iter().map(|(name, host)| (*name, beat(host))).collect();
        let mut said = Vec::new();
        for (name, host) in self.hosts.iter_mut().filter(|(_, host)| !host.crashed && !host.has_no_webhook) {
            let seen = beats.iter().filter(|(other, _)| other == name || !self.store_is_down);
            let members = seen.map(|(host, (live, breaker_is_open, dead_letters, standing))| Member {
                host,
                live: *live,
                breaker_is_open: *breaker_is_open,
                dead_letters: *dead_letters,
                standing: standing.as_ref(),
            });
            let sight = Sight {
                level: self.level,
                diagnosis: &self.diagnosis,
                members: members.collect(),
                is_partial: self.store_is_down,
            };
            let watch = &mut host.watch;
            watch.observe(&self.rules, name, &sight, self.now_ms, |notice| {
                self.raised.push(notice);
                (self.raised.len() - 1).to_string()
            });
            for alert in Vec::from_iter(watch.unsent().filter(|_| !self.webhook_is_down).map(str::to_owned)) {
                said.push((*name, self.raised[alert.parse::<usize>().unwrap()]));
                watch.mark_sent(&alert);
            }
            if self.store_is_down {
                continue;
            }
            if watch.wants_restoring() {
                watch.restore(serde_json::from_str(&self.stored).unwrap());
            }
            if let Some(standing) = watch.unsaved().cloned() {
                self.stored = serde_json::to_string(&standing).unwrap();
                watch.mark_saved(&standing);
            }
        }
        said
    }
}

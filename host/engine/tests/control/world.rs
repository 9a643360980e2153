//! The store, the operators and the faults. It plays the I/O as the runtime does it.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use uuid::Uuid;
use weir_engine::control::{
    Command, Configured, Document, ModeChoice, NewSwap, Order, Orders, Overrides, Role, Withdrawal,
};

use crate::{
    host::{Bug, Host, config, ensure, plugin},
    oracle::{History, Intent},
};

pub const SITUATIONS: [&str; 9] = [
    "a command while the store was down",
    "a late command that was overtaken",
    "a write whose answer was lost",
    "a race for the store",
    "a stale rollback",
    "an empty disk while the store was down",
    "a host told to run without the store",
    "a failed load",
    "an expired swap",
];
const STEPS: usize = 70;
/// Clocks differ by less, so they can tell the order of commands in different steps.
const STEP: Duration = Duration::from_secs(1);
/// Fewer than a rollback reaches back.
const MOST_SWAPS: u64 = 15;

pub struct World {
    rng: Rng,
    bug: Option<Bug>,
    config: Configured,
    now: Timestamp,
    hosts: Vec<Host>,
    document: Document,
    history: History,
    commands: u64,
    swaps: u64,
    /// What a dialog that is still open shows as the latest swap.
    shown: Option<Uuid>,
    seen: BTreeSet<&'static str>,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let hosts = (0..rng.usize(2..=4))
            .map(|_| Host::new(Duration::from_millis(rng.u64(..900)), true, bug))
            .collect();
        let (document, history, commands, swaps, shown, seen) = Default::default();
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        Self { rng, bug, config: config(), now, hosts, document, history, commands, swaps, shown, seen }
    }

    /// Gives the situations that came up, or the promise that was broken.
    pub fn run(mut self) -> Result<BTreeSet<&'static str>, String> {
        for step in 0..STEPS {
            self.now += STEP;
            self.act().and_then(|()| self.check()).map_err(|broken| format!("in step {step}, {broken}"))?;
        }
        // Everything heals, and every host must come to run what was last ordered.
        self.hosts.iter_mut().for_each(|host| host.reaches_store = true);
        for _ in 0..3 {
            (0..self.hosts.len()).for_each(|host| self.poll(host, false));
            self.check()?;
            (0..self.hosts.len()).for_each(|host| self.load(host, 1.0, 0.0));
            self.check()?;
        }
        for host in &self.hosts {
            ensure(!host.orders.has_pending() && host.told.is_empty(), "a command never reaches the store")?;
            ensure(host.plan.may_join() && host.plan.problem.is_none(), "a host never recovers")?;
            ensure(host.plan.steering.paused == self.history.is_paused(), "half the fleet follows a pause")?;
        }
        Ok(self.seen)
    }

    fn act(&mut self) -> Result<(), String> {
        let host = self.rng.usize(..self.hosts.len());
        match self.rng.u8(..100) {
            0..30 => self.command(host, true)?,
            30..55 => self.poll(host, true),
            55..75 => self.load(host, 0.7, 0.15),
            75..85 => self.hosts[host].reaches_store ^= true,
            85..89 => {
                let is_up = self.rng.bool();
                self.hosts.iter_mut().for_each(|host| host.reaches_store = is_up);
            }
            89..92 => self.hosts[host].restart(),
            92..95 => {
                let Host { skew, reaches_store, .. } = self.hosts[host];
                self.hosts[host] = Host::new(skew, reaches_store, self.bug);
                self.seen.extend((!reaches_store).then_some("an empty disk while the store was down"));
            }
            95..97 => {
                let host = &mut self.hosts[host];
                host.may_run_blind = host.orders.run_without_store().is_ok();
                self.seen.extend(host.may_run_blind.then_some("a host told to run without the store"));
            }
            _ => self.shown = self.history.swap(None, self.now).map(|(id, _)| id),
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), String> {
        self.hosts.iter_mut().try_for_each(|host| host.reconcile_and_check(&self.config, self.now))
    }

    /// Some loads end, and those that failed are tried again.
    fn load(&mut self, host: usize, ending: f64, failing: f64) {
        let host = &mut self.hosts[host];
        for (role, plugin) in host.plan.plugins_needed.clone() {
            if self.rng.f64() >= ending || host.loaded.plugins.contains(&(role, plugin.clone(), Ok(()))) {
                continue;
            }
            let fails = self.rng.f64() < failing;
            self.seen.extend(fails.then_some("a failed load"));
            host.loaded.plugins.retain(|(its_role, it, _)| (*its_role, it) != (role, &plugin));
            host.loaded.plugins.push((
                role,
                plugin,
                if fails { Err("it failed".to_owned()) } else { Ok(()) },
            ));
        }
    }

    fn poll(&mut self, index: usize, may_fail: bool) {
        let host = &mut self.hosts[index];
        if !host.reaches_store {
            return;
        }
        host.learn(&self.document, &self.history);
        let (mut orders, told) = (host.orders.clone(), host.told.clone());
        let now = self.now + host.skew;
        // Another host's clock may be behind, and the swap still in force there.
        let expired =
            host.desired().and_then(|it| Some(it.swaps.iter().find(|it| it.has_expired(now - STEP))?.id));
        if let Some(swap) = expired {
            let command = Command::Withdraw { swap, cause: Withdrawal::Expired };
            let order = Order { key: Uuid::nil(), at: now, by: "weir".to_owned(), reason: None, command };
            self.seen.extend(orders.submit(order, &self.config).ok().map(|_| "an expired swap"));
        }
        if orders.has_pending() && self.write(&mut orders, &told, may_fail) == Some(true) {
            self.adopt(index, orders);
        }
    }

    /// `None` if the store seemed to fail, and false if another host was first.
    fn write(&mut self, orders: &mut Orders, told: &History, may_fail: bool) -> Option<bool> {
        let write = orders.next_write(&self.config).expect("the store has been read");
        if write.document.version != self.document.version + 1 {
            return Some(false);
        }
        let fails = may_fail && self.rng.u8(..8) == 0;
        if !fails || self.rng.bool() {
            let history = self.history.with(told);
            let is_overtaken = history.len() < self.history.len() + told.len();
            self.seen.extend(is_overtaken.then_some("a late command that was overtaken"));
            self.seen.extend(fails.then_some("a write whose answer was lost"));
            (self.document, self.history) = (write.document.clone(), history);
        }
        (!fails).then(|| orders.written(&write)).map(|()| true)
    }

    fn adopt(&mut self, host: usize, orders: Orders) {
        let host = &mut self.hosts[host];
        (host.orders, host.told) = (orders, History::default());
        host.learn(&self.document, &self.history);
    }

    fn command(&mut self, index: usize, may_race: bool) -> Result<(), String> {
        let order = self.new_order(index);
        let mut rival = Some(self.rng.usize(..self.hosts.len()))
            .filter(|rival| may_race && *rival != index && self.rng.u8(..3) == 0)
            .filter(|rival| self.hosts[*rival].reaches_store && self.hosts[index].reaches_store);
        // Within one step the clocks cannot tell which came first, so both racers get through to the store.
        let may_fail = may_race && rival.is_none();
        loop {
            let host = &mut self.hosts[index];
            if host.reaches_store {
                host.learn(&self.document, &self.history);
            }
            if host.read.is_none() && order.command == Command::Resume {
                let is_taken = host.orders.submit(order, &self.config).is_ok();
                return ensure(
                    is_taken == host.told.take_back_pause(),
                    "a host ends a pause that it has not seen",
                );
            }
            let (mut orders, mut told, reaches_store) =
                (host.orders.clone(), host.told.clone(), host.reaches_store);
            let (intents, taken) =
                (meaning(&order, &host.knows()), orders.submit(order.clone(), &self.config));
            ensure(intents.is_some() == taken.is_ok(), "a command is wrongly taken or refused")?;
            let Some(intents) = intents else {
                let is_stale = matches!(order.command, Command::Rollback { expected: Some(_), .. });
                self.seen.extend(is_stale.then_some("a stale rollback"));
                return Ok(());
            };
            if let Some(rival) = rival.take() {
                self.command(rival, false)?;
            }
            self.commands += 1;
            intents.into_iter().for_each(|intent| told.push(self.commands, intent));
            match reaches_store.then(|| self.write(&mut orders, &told, may_fail)).flatten() {
                Some(false) => drop(self.seen.insert("a race for the store")),
                Some(true) => {
                    self.adopt(index, orders);
                    return Ok(());
                }
                None => {
                    self.seen.insert("a command while the store was down");
                    (self.hosts[index].orders, self.hosts[index].told) = (orders, told);
                    return Ok(());
                }
            }
        }
    }

    fn new_order(&mut self, host: usize) -> Order {
        let rng = &mut self.rng;
        let command = match rng.u8(..100) {
            0..15 => Command::Pause,
            15..35 => Command::Resume,
            35..42 => Command::Mode([ModeChoice::Auto, ModeChoice::Degraded][rng.usize(..2)]),
            42..52 => {
                let (concurrency, rate) = (rng.usize(1..50), rng.bool().then(|| f64::from(rng.u8(1..))));
                Command::Set {
                    values: Overrides { concurrency: Some(concurrency), rate, ..Overrides::default() },
                    reset: Vec::new(),
                }
            }
            52..56 => Command::Set { values: Overrides::default(), reset: vec!["rate".to_owned()] },
            56..85 if self.swaps < MOST_SWAPS => {
                self.swaps += 1;
                let role = if rng.u8(..4) == 0 { Role::Policy } else { Role::Handler };
                Command::Swap(NewSwap {
                    replaces_source: None,
                    role,
                    plugin: plugin(&format!("v{}", self.swaps)),
                    replaces: (role == Role::Handler).then(|| "file".to_owned()),
                    based_on: None,
                    keys_set: Vec::new(),
                    canary: None,
                    lasts: (rng.u8(..3) == 0).then(|| STEP * rng.u32(2..20)),
                })
            }
            _ => Command::Rollback { role: None, expected: self.shown.filter(|_| rng.bool()) },
        };
        let at = self.now + self.hosts[host].skew;
        Order { key: Uuid::from_u128(rng.u128(..)), at, by: "ada".to_owned(), reason: None, command }
    }
}

/// `None` if it must be refused.
fn meaning(order: &Order, known: &History) -> Option<Vec<Intent>> {
    Some(match &order.command {
        Command::Pause => vec![Intent::Paused(true)],
        Command::Resume => vec![Intent::Paused(false)],
        Command::Mode(mode) => vec![Intent::Mode(*mode)],
        Command::Set { reset, .. } if !reset.is_empty() => vec![Intent::Rate(None)],
        Command::Set { values, .. } => {
            let rate = values.rate.map(|rate| Intent::Rate(Some(rate)));
            [Intent::Concurrency(values.concurrency)].into_iter().chain(rate).collect()
        }
        Command::Swap(NewSwap { role, plugin, lasts, .. }) => {
            let until = lasts.map(|lasts| order.at + lasts);
            vec![Intent::Swap { id: order.key, role: *role, plugin: plugin.name.clone(), until }]
        }
        Command::Rollback { expected, .. } => {
            let (latest, _) = known.swap(None, order.at)?;
            expected.is_none_or(|id| id == latest).then(|| vec![Intent::Undo(latest)])?
        }
        other => unreachable!("{other:?}"),
    })
}

//! The fleet and all around it. Each host reaches the brokers and the databases through relays of its own.

use std::{collections::HashSet, env, fs, path::PathBuf, sync::atomic::AtomicUsize};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use weir_services::{Postgres, postgres};
use weir_test_support::{Config, Host, Relay, Site, plugin};

use crate::{
    brokers::{Brokers, Relays},
    checker::Promise,
    downstream::{Downstream, HOST_HEADER},
    evidence,
    plan::{BROKERS, HOSTS, PATIENCE},
};

pub const RECEIPTS: &str = "receipts";
/// An async handler and a plain one. Both post each payload to `settings.url`.
pub const POSTERS: [&str; 2] = ["webhook", "conformance"];

/// Each reads the topic of its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipeline {
    /// Posts each message, with fair shares and a key that is often stuck.
    Orders,
    /// Posts each message, behind the idempotency log.
    Mail,
    /// Writes SQL, and publishes a receipt.
    Payments,
}

impl Pipeline {
    pub const ALL: [Self; 3] = [Self::Orders, Self::Mail, Self::Payments];

    pub fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Mail => "mail",
            Self::Payments => "payments",
        }
    }

    pub fn promise(self) -> Promise {
        match self {
            Self::Orders => Promise::AtLeastOnce,
            Self::Mail => Promise::DuplicatesSkipped,
            Self::Payments => Promise::ExactlyOnce,
        }
    }
}

/// Its parts are dropped in this order, clients before their servers.
pub struct Stage {
    pub hosts: Vec<Mutex<Host>>,
    pub relays: Vec<Mutex<Vec<Relay>>>,
    pub downstream: Downstream,
    pub brokers: Box<dyn Brokers>,
    /// Held while a broker is away.
    pub broker_turn: Mutex<()>,
    pub store: Mutex<Postgres>,
    pub shop: Mutex<Postgres>,
    /// How often the shop's column has changed its type.
    pub migrations: AtomicUsize,
    _sites: [Site; 2],
}

impl Stage {
    pub fn set(seed: u64, brokers: Box<dyn Brokers>, mut relays: Relays, accounts: u64) -> Result<Self> {
        let sites = [Site::reserve(), Site::reserve()];
        let [store, shop] = sites.each_ref().map(|site| Postgres::start(site.dir(), site.port()));
        let (store, shop) = (store?, shop?);
        shop.sql(&evidence::schema(accounts))?;
        relays.iter_mut().for_each(|own| own.extend(sites.iter().map(Site::port).map(Relay::to)));

        let downstream = Downstream::start(seed);
        let start = |host| Host::start(&config(&*brokers, host, &relays[host], downstream.receiver.url()));
        let hosts = (0..HOSTS).map(start).map(Mutex::new).collect();
        Ok(Self {
            hosts,
            relays: relays.into_iter().map(Mutex::new).collect(),
            downstream,
            brokers,
            broker_turn: Mutex::default(),
            store: Mutex::new(store),
            shop: Mutex::new(shop),
            migrations: AtomicUsize::new(0),
            _sites: sites,
        })
    }

    pub fn stop_hosts(&self) {
        self.hosts.iter().for_each(|host| host.lock().stop());
    }

    pub fn swaps_seen(&self) -> usize {
        let paths = self.downstream.receiver.requests().into_iter().map(|request| request.path);
        paths.filter(|path| path.contains("/swap-")).collect::<HashSet<_>>().len()
    }

    /// Each host's log says so at most once in a while.
    pub fn parkings_seen(&self) -> usize {
        self.hosts.iter().map(|host| host.lock().log().matches("messages are parked").count()).sum()
    }

    pub fn keep_logs(&self) -> Result<PathBuf> {
        let dir = env::temp_dir().join(format!("weir-soak-{}", std::process::id()));
        fs::create_dir_all(&dir)?;
        for (number, host) in self.hosts.iter().enumerate() {
            fs::write(dir.join(format!("host-{number}.log")), host.lock().log())?;
        }
        self.brokers.keep_logs(&dir)?;
        Ok(dir)
    }
}

fn config(brokers: &dyn Brokers, host: usize, relays: &[Relay], receiver: &str) -> Config {
    let [store, shop] = [BROKERS, BROKERS + 1].map(|relay| postgres::url(relays[relay].port()));
    let mut config = Config::new("").with(json!({ "store": { "url": store } }));
    for pipeline in Pipeline::ALL {
        let name = pipeline.name();
        let shared = json!({
            "topics": [name],
            "commit_interval": "200ms",
            "timeout": "5s",
            "retry": { "backoff": "50ms", "max_backoff": "1s", "patience": format!("{PATIENCE:?}") },
        });
        let own = match pipeline {
            Pipeline::Payments => json!({
                // A partition passes between the two kinds as it moves.
                "handler": plugin(if host == 0 { "payments" } else { "payments-async" }),
                "settings": { "dialect": "postgres", "receipts": RECEIPTS },
                "allow": { "sql": shop, "publish": [RECEIPTS] },
                "concurrency": 16,
            }),
            _ => json!({
                "handler": plugin(POSTERS[usize::from(pipeline == Pipeline::Mail)]),
                "settings": { "url": format!("{receiver}/{name}"), "answers": "none" },
                "allow": { "http": { "url": receiver, "headers": { HOST_HEADER: host.to_string() } } },
            }),
        };
        config = config.pipeline(name, shared).pipeline(name, own);
        config = match pipeline {
            // So small that its busy key and its largest tenant are often parked.
            Pipeline::Orders => config
                .pipeline(name, json!({ "window": { "messages": 600 }, "fair": { "by": "json:/tenant" } })),
            _ => config.pipeline(name, json!({ "idempotency": { "id": "json:/account" } })),
        };
    }
    brokers.configure(config, host, &relays[..BROKERS])
}

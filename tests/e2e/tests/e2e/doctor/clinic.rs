//! Small pipelines side by side, each with traffic of its own, and the doctor's reports on them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use weir_test_support::{Config, Host, Kafka, Receiver, Record};

use crate::scene::{quick_rebalances, webhook};

pub const PATIENCE: Duration = Duration::from_secs(75);
pub const MS: Duration = Duration::from_millis(1);

/// Pipelines that are each named for their case, and post to a path of that name.
pub struct Clinic {
    pub kafka: Kafka,
    pub receiver: Receiver,
    pub config: Config,
}

impl Clinic {
    pub fn new(receiver: Receiver) -> Self {
        let kafka = Kafka::shared();
        Self { config: kafka.config().client_properties(quick_rebalances()), kafka, receiver }
    }

    pub fn admit(&mut self, case: &str, partitions: i32, keys: Value) {
        let usual = webhook(&self.kafka.topic(case, partitions), &self.receiver);
        let own =
            json!({ "group": self.kafka.name(&format!("{case}-group")), "settings": self.posting_to(case) });
        self.config = self.config.clone().pipeline(case, usual).pipeline(case, own).pipeline(case, keys);
    }

    pub fn posting_to(&self, path: &str) -> Value {
        json!({ "url": format!("{}/{path}", self.receiver.url()) })
    }

    pub fn send(&self, case: &str, numbers: std::ops::Range<u64>) {
        let record = |number| {
            let body = format!("{case}-{number}");
            match case {
                "hot_key" => Record::keyed("the one", body),
                "hot_partition" => Record::new(body).in_partition(1),
                "blocked_lane" => Record::keyed(format!("key-{}", number % 5), body),
                "cpu" => Record::new("compute"),
                _ => Record::keyed(body.clone(), body),
            }
        };
        self.kafka.produce(&self.kafka.name(case), numbers.map(record));
    }

    /// Produces for each case at its steady rate, which `rate` may change, for as long as `test` runs.
    pub fn producing(&self, cases: &[&str], rate: impl Fn(&str) -> f64 + Sync, test: impl FnOnce()) {
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::SeqCst);
            }
        }
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            for case in cases {
                scope.spawn(|| {
                    let (mut due, mut last) = (0.0, Instant::now());
                    while !done.load(Ordering::SeqCst) {
                        thread::sleep(200 * MS);
                        let (sent, now) = (due as u64, Instant::now());
                        (due, last) = (due + rate(case) * (now - last).as_secs_f64(), now);
                        self.send(case, sent..due as u64);
                    }
                });
            }
            let _done = Done(&done);
            test();
        });
    }
}

pub fn examine(host: &Host, case: &str) -> Value {
    host.weir(&["doctor", case, "--json"]).json_lines().remove(0)
}

#[track_caller]
pub fn await_report(host: &Host, case: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    loop {
        let report = examine(host, case);
        if holds(&report) {
            return report;
        }
        assert!(began.elapsed() < PATIENCE, "{case} is still {report:#}");
        thread::sleep(1000 * MS);
    }
}

#[track_caller]
pub fn await_cause(host: &Host, case: &str) -> Value {
    await_report(host, case, |report| report["cause"] == case)
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

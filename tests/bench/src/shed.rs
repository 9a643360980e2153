//! Five times overload, with `shed` at its default thresholds and with no policy. Both arms run at once.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin};

use crate::{report::Figure, stage::Stage};

const MESSAGES: u64 = 40_000;
/// One message is due each millisecond, and they are sent in steps of this many.
const STEP: usize = 100;
/// Has no factor in common with the cycle of the classes, so each key has them all.
const KEYS: usize = 997;
/// Twenty slots at this delay take 200 messages a second.
const SLOW: Duration = Duration::from_millis(100);
const CONCURRENCY: u32 = 20;

fn class(number: usize) -> &'static str {
    match number % 20 {
        0 | 10 => "critical",
        5 => "important",
        rest if rest % 2 == 0 => "normal",
        _ => "background",
    }
}

fn due(start: Instant, number: usize) -> Instant {
    start + Duration::from_millis(number as u64)
}

struct Arm {
    host: Host,
    receiver: Receiver,
    name: String,
}

impl Arm {
    fn start(stage: &Stage, topic: &str, name: &str, recovered: &Switch, keys: Value) -> Self {
        let recovered = recovered.clone();
        let receiver = Receiver::start(move |_| {
            Reply::ok().after(if recovered.is_on() { Duration::ZERO } else { SLOW })
        });
        let common = json!({
            "topics": [topic], "handler": plugin("webhook"), "concurrency": CONCURRENCY,
            "settings": { "url": receiver.url() }, "allow": { "http": [receiver.url()], "reorder": true },
            "priority": { "from": "header:priority" },
        });
        let name = stage.kafka.name(name);
        let host = Host::start(&stage.kafka.config().pipeline(&name, common).pipeline(&name, keys));
        let group = stage.kafka.group(&name, topic);
        eventually("the host is a member", || group.members().len() == 1);
        Self { host, receiver, name }
    }

    /// When each message first came.
    fn arrivals(&self, messages: usize) -> Result<Vec<Option<Instant>>> {
        let mut arrivals = vec![None; messages];
        for request in self.receiver.requests() {
            arrivals[request.body.parse::<usize>()?].get_or_insert(request.arrived);
        }
        Ok(arrivals)
    }

    fn dropped(&self) -> u64 {
        let entries = self.host.weir(&["journal", "--limit", "10000", "--json"]).json_lines();
        entries.iter().filter_map(|entry| entry["dropped"].as_u64()).sum()
    }
}

/// As it stood when the last of these messages was due. One that had not come by then counts with its age.
fn critical_p99(start: Instant, arrivals: &[Option<Instant>]) -> Duration {
    let end = due(start, arrivals.len());
    let critical = arrivals.iter().enumerate().filter(|(number, _)| class(*number) == "critical");
    let mut delays: Vec<_> =
        critical.map(|(number, at)| at.unwrap_or(end).min(end) - due(start, number)).collect();
    delays.sort();
    delays[delays.len() * 99 / 100]
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let messages = (stage.scaled(MESSAGES) as usize).next_multiple_of(STEP);
    let (topic, recovered) = (stage.kafka.topic("overload", 4), Switch::default());
    let shedding = Arm::start(stage, &topic, "shedding", &recovered, json!({ "policy": plugin("shed") }));
    let plain = Arm::start(stage, &topic, "plain", &recovered, json!({}));

    let start = Instant::now();
    for first in (0..messages).step_by(STEP) {
        sleep(due(start, first + STEP).saturating_duration_since(Instant::now()));
        let record =
            |n: usize| Record::keyed((n % KEYS).to_string(), n.to_string()).with_header("priority", class(n));
        stage.kafka.produce(&topic, (first..first + STEP).map(record));
    }
    let without = plain.arrivals(messages)?;
    drop(plain);

    recovered.turn_on();
    stage.kafka.group(&shedding.name, &topic).await_no_lag();
    let dropped = shedding.dropped();
    let expected = messages - dropped as usize;
    eventually("the deferred messages are back", || shedding.receiver.accepted_count() >= expected);
    let with = shedding.arrivals(messages)?;
    let missing: Vec<_> = (0..messages).filter(|&number| with[number].is_none()).collect();
    ensure!(missing.len() as u64 == dropped, "{} are missing, and the journal has {dropped}", missing.len());
    ensure!(
        missing.iter().all(|&number| class(number) == "background"),
        "not only background ones were dropped"
    );

    Ok(vec![
        Figure::millis("critical p99 with shed, half time", critical_p99(start, &with[..messages / 2])),
        Figure::millis("critical p99 with shed", critical_p99(start, &with)).at_most(15_000.0),
        Figure::millis("critical p99 without, half time", critical_p99(start, &without[..messages / 2])),
        Figure::millis("critical p99 without", critical_p99(start, &without)),
        Figure::messages("dropped", dropped),
        Figure::messages(
            "deferred, and back",
            stage.kafka.count(&format!("{}.deferred.normal", shedding.name)),
        ),
    ])
}

//! A tenfold surge, and a stand-in for the autoscaler that starts and stops real hosts as `/v1/replicas` says.
//!
//! A host's limit is its concurrency and the receiver's wait, so hosts on one machine add up as
//! they would on many. The run is set in time, and `--scale` does not change it.

use std::{
    collections::HashSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{
    Config, Host, Kafka, Receiver, Record, Reply, Site, Switch, eventually, free_address, get_json, plugin,
};

use crate::{report::Figure, stage::Stage};

const PARTITIONS: i32 = 12;
const KEYS: u64 = 10_000;
/// A host finishes 200 messages a second at most.
const CONCURRENCY: u32 = 40;
const WAIT: Duration = Duration::from_millis(200);
const USUAL_HOSTS: usize = 2;
const MOST_HOSTS: usize = 6;
const USUAL_PER_SECOND: f64 = 100.0;
const SURGE_FACTOR: f64 = 10.0;
const CALM: Duration = Duration::from_secs(30);
const SURGE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PRODUCER_STEP: Duration = Duration::from_millis(100);
const LONGEST_RUN: Duration = Duration::from_mins(10);
/// A backlog is gone when no more is left than comes in a calm second.
const DRAINED: u64 = USUAL_PER_SECOND as u64;
const TOKEN: &str = "autoscaler";
/// The hosts that the autoscaler adds post here.
const ADDED: &str = "/added";

struct Autoscaler<'a> {
    config: Config,
    pipeline: &'a str,
    receiver: &'a str,
    hosts: Vec<(String, Host)>,
    polls: usize,
}

impl Autoscaler<'_> {
    /// Asks the hosts in turn, as a Service would. With no answer, nothing changes.
    fn follow_advice(&mut self) {
        self.hosts.iter_mut().for_each(|(_, host)| host.assert_running());
        self.polls += 1;
        let (address, _) = &self.hosts[self.polls % self.hosts.len()];
        let answer = get_json(&format!("http://{address}/v1/replicas?minimum={USUAL_HOSTS}"), TOKEN);
        if let Some(replicas) = answer.and_then(|(_, body)| body["replicas"].as_u64()) {
            self.scale_to(MOST_HOSTS.min(replicas as usize));
        }
    }

    fn scale_to(&mut self, count: usize) {
        while self.hosts.len() < count {
            let (address, path) = (free_address(), if self.hosts.len() < USUAL_HOSTS { "/" } else { ADDED });
            let config = self.config.clone().with(json!({ "admin": { "listen": address } }));
            let url = format!("{}{path}", self.receiver);
            let mut host =
                Host::install(&config.pipeline(self.pipeline, json!({ "settings": { "url": url } })));
            host.run();
            self.hosts.push((address, host));
        }
        self.hosts.drain(count..).for_each(|(_, mut host)| host.stop());
    }
}

/// What the receiver has seen so far.
#[derive(Default)]
struct Arrivals {
    distinct: AtomicU64,
    first_from_added_host: OnceLock<Instant>,
}

/// Times since the surge began.
#[derive(Default)]
struct Course {
    advised: Option<Duration>,
    drained: Option<Duration>,
    back: Option<Duration>,
    most_hosts: usize,
    largest_backlog: u64,
}

/// How many messages have been sent by this time in the run.
fn due(time: Duration) -> u64 {
    let surged = time.saturating_sub(CALM).min(SURGE);
    (USUAL_PER_SECOND * (time.as_secs_f64() + (SURGE_FACTOR - 1.0) * surged.as_secs_f64())) as u64
}

fn produce(kafka: &Kafka, topic: &str, start: Instant, over: &Switch) -> u64 {
    let mut sent = 0;
    while !over.is_on() && start.elapsed() < LONGEST_RUN {
        let (step, end) = (Instant::now(), due(start.elapsed()));
        kafka.produce(topic, (sent..end).map(|n| Record::keyed((n % KEYS).to_string(), n.to_string())));
        sent = end;
        sleep(PRODUCER_STEP.saturating_sub(step.elapsed()));
    }
    sent
}

fn ride_out(autoscaler: &mut Autoscaler, arrivals: &Arrivals, start: Instant) -> Result<Course> {
    let mut course = Course::default();
    while course.back.is_none() {
        ensure!(start.elapsed() < LONGEST_RUN, "the fleet did not scale out, drain and scale back");
        sleep(POLL_INTERVAL);
        let before = autoscaler.hosts.len();
        autoscaler.follow_advice();
        let (time, hosts) = (start.elapsed(), autoscaler.hosts.len());
        let backlog = due(time).saturating_sub(arrivals.distinct.load(Ordering::Relaxed));
        if hosts != before {
            eprintln!("  at {} s: {hosts} hosts, and a backlog of {backlog}", time.as_secs());
        }
        let Some(since_surge) = time.checked_sub(CALM) else {
            ensure!(hosts == USUAL_HOSTS, "the fleet scaled out before the surge");
            continue;
        };
        course.advised = course.advised.or((hosts > USUAL_HOSTS).then_some(since_surge));
        course.drained =
            course.drained.or((since_surge > SURGE && backlog <= DRAINED).then_some(since_surge));
        course.back = (course.drained.is_some() && hosts == USUAL_HOSTS).then_some(since_surge);
        course.most_hosts = course.most_hosts.max(hosts);
        course.largest_backlog = course.largest_backlog.max(backlog);
    }
    Ok(course)
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (kafka, site, arrivals) = (&stage.kafka, Site::reserve(), Arc::new(Arrivals::default()));
    let store = Postgres::start(site.dir(), site.port())?;
    let seen = arrivals.clone();
    let receiver = Receiver::start(move |request| {
        seen.distinct.fetch_add(u64::from(request.earlier == 0), Ordering::Relaxed);
        if request.path == ADDED {
            seen.first_from_added_host.get_or_init(Instant::now);
        }
        Reply::ok().after(WAIT)
    });
    let (topic, pipeline) = (kafka.topic("surge", PARTITIONS), kafka.name("scaled"));
    let keys = json!({
        "topics": [topic], "handler": plugin("webhook"), "allow": { "http": [receiver.url()] },
        "concurrency": CONCURRENCY, "commit_interval": "200ms",
        "playbook": { "cool_down": { "yellow": "60s", "orange": "15s" }, "scale_down": "15s" },
    });
    let fleet = json!({ "store": { "url": store.url() }, "admin": { "read_token": TOKEN } });
    let config = kafka.config().with(fleet).pipeline(&pipeline, keys);
    let mut autoscaler =
        Autoscaler { config, pipeline: &pipeline, receiver: receiver.url(), hosts: Vec::new(), polls: 0 };
    autoscaler.scale_to(USUAL_HOSTS);
    let group = kafka.group(&pipeline, &topic);
    eventually("the usual hosts are members", || group.members().len() == USUAL_HOSTS);

    let (start, over) = (Instant::now(), Switch::default());
    let (course, sent) = thread::scope(|scope| {
        let producer = scope.spawn(|| produce(kafka, &topic, start, &over));
        let course = ride_out(&mut autoscaler, &arrivals, start);
        over.turn_on();
        (course, producer.join().expect("the producer"))
    });
    let course = course?;
    group.await_no_lag();
    autoscaler.scale_to(0);

    let accepted = receiver.accepted_bodies();
    let distinct: HashSet<_> = accepted.iter().collect();
    let lost = (0..sent).filter(|number| !distinct.contains(&number.to_string())).count();
    ensure!(lost == 0, "{lost} of {sent} messages were lost");
    let at_work = *arrivals.first_from_added_host.get().context("no host was added, or none did any work")?;
    let after_surge = |time: Option<Duration>| time.unwrap_or_default().saturating_sub(SURGE);
    Ok(vec![
        Figure::millis("from the surge to advice to scale out", course.advised.unwrap_or_default()),
        Figure::millis("from the surge to a new host at work", at_work - (start + CALM)).at_most(20_000.0),
        Figure::ratio(
            "most hosts over the usual (cool-downs shortened)",
            course.most_hosts as f64 / USUAL_HOSTS as f64,
        ),
        Figure::messages("largest backlog", course.largest_backlog),
        Figure::millis("from the surge's end to no backlog", after_surge(course.drained)),
        Figure::millis(
            "from the surge's end to the usual hosts (cool-downs shortened)",
            after_surge(course.back),
        ),
        Figure::messages("sent", sent),
        Figure::messages("lost", lost as u64).at_most(0.0),
        Figure::messages("repeated", (accepted.len() - distinct.len()) as u64),
    ])
}

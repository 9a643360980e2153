//! Kafka as a managed service runs it. The cases share one broker, and the minute that offsets take to expire.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use serde_json::{Value, json};
use weir_services::kafka::{PASSWORD, USER, managed::Managed};
use weir_test_support::{
    Commit, Config, Host, Kafka, Receiver, Record, Reply, Switch, eventually, eventually_within, plugin,
};

const WEEK_MS: &str = "604800000";

/// Rejects `poison` and fails `flaky`, until it is fixed.
struct Shop {
    receiver: Receiver,
    fixed: Switch,
    topic: String,
    group: String,
}

impl Shop {
    /// The policy goes by the group's name, which begins those of the side topics.
    fn new(kafka: &Kafka, number: u32, group: &str, partitions: i32) -> Self {
        let fixed = Switch::default();
        let seen = fixed.clone();
        let receiver = Receiver::start(move |request| match &*request.body {
            "poison" if !seen.is_on() => Reply::status(400),
            "flaky" if !seen.is_on() => Reply::status(500),
            _ => Reply::ok(),
        });
        Self {
            receiver,
            fixed,
            topic: kafka.topic(&format!("orders-{number}"), partitions),
            group: kafka.name(group),
        }
    }

    fn config(&self, broker: Config, keys: Value) -> Config {
        let usual = json!({
            "topics": [self.topic],
            "group": self.group,
            "handler": plugin("webhook"),
            "settings": { "url": self.receiver.url() },
            "allow": { "http": [self.receiver.url()], "reorder": true },
            "retry": { "backoff": "20ms", "attempts": 1, "patience": "1s", "topics": ["5s"] },
        });
        broker.pipeline("orders", usual).pipeline("orders", keys)
    }

    fn side(&self, ending: &str) -> String {
        format!("{}.{ending}", self.group)
    }

    /// Leaves a dead letter, and a retry that has succeeded.
    fn meet_trouble(&self, kafka: &Kafka) {
        kafka.produce(&self.topic, ["poison", "flaky", "sound"].map(|body| Record::keyed(body, body)));
        kafka.await_records(&self.side("dlq"), 1);
        kafka.await_records(&self.side("retry.5s"), 1);
        self.fixed.turn_on();
        self.await_accepted(2);
        kafka.group(&self.side("side"), &self.side("retry.5s")).await_no_lag();
    }

    #[track_caller]
    fn await_accepted(&self, count: usize) {
        eventually(&format!("{count} are accepted"), || self.receiver.accepted_count() >= count);
    }
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

#[track_caller]
fn assert_refused(host: &Host, commands: &[&str], words: &str) {
    for command in commands {
        let output = host.weir(&[command]);
        assert!(matches!(output.code, Some(1 | 2)), "weir {command}: {output:#?}");
        assert_says(&output.text(), words);
    }
}

#[test]
fn weir_runs_with_its_defaults_under_a_services_rules() {
    let service = Managed::start().unwrap();
    let kafka = Kafka::at(&service.admin_servers);
    let after_the_wait = attempt(|| a_group_is_left_idle(&kafka));
    let passed = [
        attempt(|| side_topics_take_what_the_policy_allows(&kafka)),
        attempt(|| check_finds_what_the_policy_refuses(&kafka)),
        attempt(|| the_documented_rights_are_enough_and_check_names_one_that_is_missing(&service, &kafka)),
        attempt(|| a_quota_on_new_partitions_only_delays_the_start(&service, &kafka)),
        attempt(|| a_mirrored_commit_hides_no_record(&kafka)),
        after_the_wait.and_then(attempt),
    ];
    assert_eq!(passed.map(|case| case.is_some()), [true; 6]);
}

/// So that a case that fails hides no later one.
fn attempt<T>(case: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(case)).ok()
}

fn a_group_is_left_idle(kafka: &Kafka) -> impl FnOnce() {
    let shop = Shop::new(kafka, 0, "idle", 1);
    let mut host = Host::start(&shop.config(kafka.config(), json!({ "start": "latest" })));
    shop.meet_trouble(kafka);
    host.stop();
    move || {
        let groups =
            [kafka.group(&shop.group, &shop.topic), kafka.group(&shop.side("side"), &shop.side("retry.5s"))];
        eventually_within(Duration::from_secs(120), "its offsets expire", || {
            groups.iter().all(|group| group.committed() == 0)
        });
        kafka.produce(&shop.topic, [Record::new("meanwhile")]);
        host.run();
        groups.iter().for_each(|group| group.await_no_lag());
        assert_eq!(shop.receiver.accepted_bodies(), ["sound", "flaky", "meanwhile"]);
    }
}

fn side_topics_take_what_the_policy_allows(kafka: &Kafka) {
    let shop = Shop::new(kafka, 1, "capped", 2);
    kafka.replace_settings(&shop.topic, &[("min.insync.replicas", "2")]);
    let mut host = Host::install(&shop.config(kafka.config(), json!({})));
    let report = host.weir(&["check"]);
    assert_eq!(report.code, Some(0), "{report:#?}");
    assert_says(&report.stdout, &format!("{} keeps messages for 7days", shop.side("dlq")));
    assert_eq!(kafka.partitions(&shop.side("dlq")), 0);
    host.run();
    host.await_ready();
    shop.meet_trouble(kafka);
    let replay = host.weir(&["dlq", "replay", "orders", "--json"]).json_lines();
    assert_eq!(replay[0]["replayed"], 1);
    shop.await_accepted(3);
    let names = ["max.message.bytes", "retention.ms", "retention.bytes", "min.insync.replicas"];
    for ending in ["dlq", "replay", "retry.5s", "deferred.normal"] {
        assert_eq!(
            names.map(|name| kafka.setting(&shop.side(ending), name)),
            ["8388608", WEEK_MS, "-1", "2"]
        );
    }
    assert_eq!(kafka.partitions(&shop.side("retry.5s")), 2);
    assert_eq!(kafka.setting(&shop.side("dlq.replayed"), "min.insync.replicas"), "2");

    let shop = Shop::new(kafka, 2, "fixed", 3);
    let _host = Host::start(&shop.config(kafka.config(), json!({})));
    shop.meet_trouble(kafka);
}

fn check_finds_what_the_policy_refuses(kafka: &Kafka) {
    let closed = Shop::new(kafka, 3, "closed", 1);
    assert_refused(
        &Host::install(&closed.config(kafka.config(), json!({}))),
        &["check", "run"],
        "not on this plan",
    );

    let brief = Shop::new(kafka, 4, "capped-brief", 1);
    let host = Host::install(&brief.config(kafka.config(), json!({ "retry": { "topics": ["7d"] } })));
    assert_refused(&host, &["check", "run"], "would be gone before its retry");
    assert_eq!(kafka.partitions(&brief.side("dlq")), 0);

    // Where the retention may not be set, the broker's own is a week.
    let fixed = Shop::new(kafka, 9, "fixed-brief", 3);
    let host = Host::install(&fixed.config(kafka.config(), json!({ "retry": { "topics": ["7d"] } })));
    assert_refused(&host, &["check", "run"], "would be gone before its retry");
    assert_eq!(kafka.partitions(&fixed.side("dlq")), 0);
}

fn the_documented_rights_are_enough_and_check_names_one_that_is_missing(service: &Managed, kafka: &Kafka) {
    let shop = Shop::new(kafka, 5, "guarded", 1);
    let login = json!({
        "security.protocol": "sasl_plaintext",
        "sasl.mechanism": "PLAIN",
        "sasl.username": USER,
        "sasl.password": PASSWORD,
    });
    let broker = Config::new(&service.user_servers).client_properties(login);
    let keys = json!({ "idempotency": { "id": "position" }, "start": "latest" });
    let mut host = Host::install(&shop.config(broker.clone(), keys));
    let endings =
        ["dlq", "replay", "retry.5s", "deferred.important", "deferred.normal", "deferred.background"];
    let sides = endings.map(|ending| format!("--topic {}", shop.side(ending))).join(" ");
    let (topic, group, markers) = (&shop.topic, &shop.group, shop.side("dlq.replayed"));
    let grant = |rights: String| service.grant(&rights).unwrap();

    grant(format!("--operation Read --topic {topic} {sides} --topic {markers} --group {group}"));
    grant(format!("--operation Describe --group {group}.side"));
    assert_refused(&host, &["check", "run"], &format!("cannot create topic `{group}."));
    grant(format!("--operation Create {sides}"));
    assert_refused(&host, &["check"], &format!("group `{group}.side`"));
    grant(format!("--operation Read --group {group}.side"));
    kafka.create_topic(&shop.side("dlq"), 1, &[]);
    assert_refused(&host, &["check"], &format!("Write on topic `{group}.dlq`"));
    grant(format!("--operation Write {sides}"));
    assert_eq!(host.weir(&["check"]).code, Some(0));
    assert_eq!(kafka.group(group, topic).commits(), [Commit { offset: 0, metadata: String::new() }]);

    host.run();
    host.await_ready();
    shop.meet_trouble(kafka);
    assert_eq!(host.weir(&["dlq", "list", "orders", "--json"]).json_lines().len(), 1);
    grant(format!("--operation Write --operation Create --topic {markers}"));
    grant(format!("--operation Write --transactional-id {markers}"));
    assert_eq!(host.weir(&["dlq", "replay", "orders", "--json"]).json_lines()[0]["replayed"], 1);
    shop.await_accepted(3);
    let replay = host.weir(&["replay", "orders", "--since", "1h", "--force", "--json"]).json_lines();
    assert_eq!(replay[0]["replayed"], 3);
    shop.await_accepted(6);
    let status = host.weir(&["status", "--json"]).json_lines().remove(0);
    assert_eq!(status["hosts"][0]["pipelines"][0]["problems"], json!([]));
    host.stop();
    assert!(!host.log().to_lowercase().contains("authoriz"), "{}", host.log());

    // Without `reorder` it has no right on the deferred topics, and its ids must still expire.
    let plain = Shop::new(kafka, 6, "plain", 1);
    let Shop { topic, group, .. } = &plain;
    grant(format!("--operation Read --topic {topic} --group {group} --group {group}.side"));
    grant(format!(
        "--operation Read --operation Write --operation Create --topic {group}.dlq --topic {group}.replay"
    ));
    let keys = json!({ "idempotency": { "id": "position" }, "allow": { "reorder": false }, "retry": { "topics": [] } });
    let host = Host::start(&plain.config(broker, keys));
    kafka.produce(topic, [Record::new("sound")]);
    kafka.group(group, topic).await_no_lag();
    assert!(!host.log().to_lowercase().contains("authoriz"), "{}", host.log());
}

fn a_quota_on_new_partitions_only_delays_the_start(service: &Managed, kafka: &Kafka) {
    service.limit_mutations("rationed", 1.0).unwrap();
    let shop = Shop::new(kafka, 7, "capped-rationed", 12);
    let broker = kafka.config().client_properties(json!({ "client.id": "rationed" }));
    let mut host = Host::install(&shop.config(broker, json!({})));
    host.run();
    eventually_within(Duration::from_secs(180), "the host is ready", || {
        host.assert_running();
        host.admin_status("/readyz") == Some(200)
    });
    shop.meet_trouble(kafka);
}

/// MirrorMaker keeps partitions and timestamps, leaves out what a consumer does not see, and copies a commit's metadata.
fn a_mirrored_commit_hides_no_record(standby: &Kafka) {
    let primary = Kafka::shared();
    let shop = Shop::new(&primary, 8, "mirrored", 1);
    let timestamp_ms = Some(jiff::Timestamp::now().as_millisecond());
    let records = |numbers: Range<u32>| {
        let bodies = ["flaky".to_owned()].into_iter().chain(numbers.map(|number| number.to_string()));
        bodies.map(|body| Record { timestamp_ms, ..Record::keyed(body.clone(), body) })
    };
    let keys = json!({ "idempotency": { "id": "position" }, "retry": { "topics": [], "exhausted": "hold" } });
    let mut host = Host::start(&shop.config(primary.config(), keys.clone()));
    primary.produce(&shop.topic, records(0..5));
    shop.await_accepted(5);
    let group = primary.group(&shop.group, &shop.topic);
    eventually("all but the first are finished", || group.finished_ranges() == ["weir1:0:AQU"]);
    host.stop();

    standby.create_topic(&shop.topic, 1, &[]);
    standby.produce(&shop.topic, records(3..8));
    let mirrored = standby.group(&shop.group, &shop.topic);
    mirrored.commit_whole(group.commits());
    shop.fixed.turn_on();
    host.configure(&shop.config(standby.config(), keys).pipeline("orders", json!({ "start": "committed" })));
    host.run();
    mirrored.await_no_lag();
    assert_eq!(["5", "6", "7"].map(|body| shop.receiver.times_seen(body)), [1; 3]);
    standby.delete_topic(&shop.topic);
}

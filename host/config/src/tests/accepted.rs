use std::time::Duration;

use weir_brokers::Start;
use weir_core::{IdSource, Priority, Room, side::SideTopic};
use weir_engine::{Exhausted, Ordering, RetrySettings};
use weir_store::Location;

use super::{MINIMAL, Site};
use crate::{
    Batch, Idempotency,
    pipeline::pipeline,
    units::{DAY, MIB, MILLISECOND, MINUTE, SECOND},
};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n";

#[test]
fn three_keys_are_enough_and_the_rest_have_the_documented_defaults() {
    let site = Site::new();
    let config = site.with("");
    assert_eq!(config.drain_timeout, 20 * SECOND);
    assert_eq!(config.admin.listen.to_string(), "127.0.0.1:9470");
    let data_dir = site.directory.path().join("weir-data");
    assert!(matches!(config.store_location(), Location::Sqlite(path) if path == data_dir));

    let orders = config.pipeline("orders").unwrap();
    assert_eq!(orders.handler.place.path(), Some(&*site.directory.path().join("h.wasm")));
    assert_eq!(
        (orders.group.as_str(), orders.start, orders.ordering),
        ("orders", Start::Earliest, Ordering::Key)
    );
    assert_eq!((orders.concurrency, orders.timeout, orders.memory), (256, 30 * SECOND, 64 * MIB));
    assert_eq!(orders.window, Room { messages: 100_000, bytes: 128 * MIB });
    assert_eq!(orders.settings.0, serde_json::json!({}));
    let retry = RetrySettings {
        attempts: 5,
        backoff: 200 * MILLISECOND,
        max_backoff: 30 * SECOND,
        patience: 5 * MINUTE,
        exhausted: Exhausted::DeadLetter,
        topics: Vec::new(),
    };
    assert_eq!(orders.retry, retry);
    assert_eq!((orders.batch, &orders.idempotency, orders.dead_letters_keep), (None, &None, None));
    let allow = &orders.allow;
    assert!(
        allow.http.is_empty()
            && allow.publish.is_empty()
            && allow.sql.is_none()
            && !allow.kv
            && !allow.reorder
    );
}

#[test]
fn the_annotated_example_loads_also_with_every_option_uncommented() {
    let example = include_str!("../../../../config/weir.toml");
    let site = Site::new()
        .file("target/plugins/webhook.wasm", "")
        .file("target/plugins/shed.wasm", "")
        .file("config/secrets/ca.pem", CERTIFICATE)
        .file("config/secrets/token", "Bearer t")
        .variable("KAFKA_PASSWORD", "p")
        .variable("STORE_URL", "postgres://weir@db/weir")
        .variable("SHOP_URL", "mysql://app@db/shop")
        .variable("ALERTS_URL", "https://hooks.example.com/weir")
        .file("config/weir.toml", example)
        .file("config/all.toml", example.replace("\n#> ", "\n"));
    assert!(site.open("config/weir.toml").unwrap().pipelines["orders"].batch.is_none());
    let all = site.open("config/all.toml").unwrap();
    assert_eq!(all.pipelines["orders"].batch, Some(Batch { max: 500, linger: 50 * MILLISECOND }));
}

#[test]
fn degradation_keys_are_read_and_a_moved_pipeline_is_the_same() {
    let lines = "priority = { from = \"key\", map = { \"log-*\" = \"Background\" } }\nkeep_latest.field = \"json:/type\"\nrate = 0.5\ndeferred.return = \"manual\"\n";
    let site = Site::new();
    let orders = |text: String| site.load(text).unwrap().pipelines["orders"].clone();
    let read = orders(format!("{MINIMAL}{lines}"));
    let rule = read.priority.as_ref().unwrap();
    assert_eq!((rule.default.name(), rule.map["log-*"].name()), ("critical", "background"));
    assert_eq!((read.rate, read.deferred.manual), (Some(0.5), true));
    assert_eq!(read.keep_latest.as_ref().unwrap().field, "json:/type".parse().ok());
    assert!(read.same_as(&orders(format!("\n\n{MINIMAL}{lines}"))));
    assert!(!read.same_as(&orders(MINIMAL.to_owned())));
}

#[test]
fn only_a_change_outside_the_pipelines_makes_another_host() {
    let site = Site::new();
    let is_same = |lines| site.with("").same_host_as(&site.with(lines));
    assert!(is_same("concurrency = 1"));
    assert!(!is_same("[log]\nlevel = \"warn\"") && !is_same("[broker.properties]\nclient.id = \"a\""));
}

#[test]
fn flow_keys_have_defaults_and_are_refused_where_they_cannot_work() {
    let flow = |lines| Site::new().with(lines).pipelines["orders"].flow.rules;
    assert_eq!(
        (flow("").adaptive, flow("").auto_rate, flow("adaptive = false").adaptive),
        (true, None, false)
    );
    assert_eq!(flow("rate = \"auto\"").auto_rate, Some(30 * SECOND));
    for (lines, mend) in [
        ("rate = \"fast\"", "\"auto\" or a number"),
        ("rate_interval = \"5s\"", "set rate = \"auto\""),
        ("max_reject_share = 50", "from 0 to 0.99"),
        ("downstream_load = \"up\"", "[prometheus]"),
        ("[prometheus]\nurl = \"user:hunter2@prometheus\"", "not a web address"),
    ] {
        let refusal = Site::new().refusal(format!("{MINIMAL}{lines}\n"));
        assert!(refusal.contains(mend) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn the_manual_names_every_pipeline_key() {
    let manual = include_str!("../../../../docs/configuration.md");
    for key in pipeline().shape.names() {
        assert!(manual.contains(&format!("`{key}")), "{key}");
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let lines = "timeout = \"30 s\"\nmemory = \"64MB\"\nconcurrency = \"8\"\nordering = \"None\"\nretry.patience = \"2M\"\n";
    let text = format!("\u{feff}{MINIMAL}{lines}").replace('\n', "\r\n").replace("[\"orders\"]", "\"a, b\"");
    let site = Site::new();
    let orders = &site.load(&text).unwrap().pipelines["orders"];
    let from_powershell: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(orders, &site.load(from_powershell).unwrap().pipelines["orders"]);
    assert_eq!((orders.timeout, orders.memory, orders.concurrency), (30 * SECOND, 64_000_000, 8));
    assert_eq!((orders.ordering, orders.retry.patience), (Ordering::None, 2 * MINUTE));
    assert_eq!(orders.topics, ["a", "b"]);
}

#[test]
fn broker_properties_take_numbers_booleans_dotted_keys_and_references() {
    let text = MINIMAL.replace("\"127.0.0.1:9092\"", "[\"a:1\", \"SSL://b:2, [::1]:3\"]")
        + "[broker.properties]\nsession.timeout.ms = 6000\n\"check.crcs\" = true\nsasl.password = { file = \"pw\" }";
    let settings = Site::new().file("pw", "\u{feff} pass \r\n").load(text).unwrap().broker_settings();
    assert_eq!(settings.servers, "a:1,SSL://b:2,[::1]:3");
    let properties: Vec<_> =
        settings.properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(properties, ["check.crcs=true", "sasl.password= pass ", "session.timeout.ms=6000"]);
}

#[test]
fn secrets_are_resolved_and_hidden_from_debug() {
    let site = Site::new().file("c.pem", CERTIFICATE).file("k.pem", KEY).variable("TOKEN", "Bearer hunter2");
    let config = site.with(
        r#"allow.sql = "postgres://app:hunter2@db/shop"
        [[pipelines.orders.allow.http]]
        url = "https://shop.test/hunter2"
        headers = { Authorization = { env = "TOKEN" } }
        ca = "c.pem"
        certificate = "c.pem"
        key = { file = "k.pem" }
        [store]
        url = "postgres://weir:hunter2@db/weir"
        [broker.properties]
        sasl.password = "hunter2""#,
    );
    let grant = &config.pipelines["orders"].allow.http[0];
    assert_eq!(grant.headers, [("Authorization".to_owned(), "Bearer hunter2".to_owned())]);
    assert_eq!(grant.ca_pem.as_deref(), Some(CERTIFICATE.as_bytes()));
    assert_eq!(grant.identity_pem, Some(format!("{CERTIFICATE}\n{KEY}").into_bytes()));
    assert!(matches!(config.store_location(), Location::Postgres(url) if url.contains("hunter2")));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn only_a_writing_sql_grant_turns_the_idempotency_log_on() {
    let log = |lines| Site::new().with(lines).pipelines["orders"].idempotency.clone();
    let by_position = |keep| Some(Idempotency { id: IdSource::Position, keep });
    assert_eq!(log("allow.sql = \"mysql://db/shop\""), by_position(None));
    assert_eq!(log("allow.sql = \"mysql://db/shop\"\nidempotency.keep = \"1d\""), by_position(Some(DAY)));
    assert_eq!(log("allow.sql = { url = \"mysql://db/shop\", read_only = true }"), None);
    assert_eq!(log("idempotency.id = \"key\"").unwrap().id, IdSource::Field(weir_core::Field::Key));
}

#[test]
fn a_default_yields_to_the_bound_that_the_user_set() {
    let config =
        Site::new().with("retry.backoff = \"1m\"\nallow.sql = { url = \"mysql://db/shop\", pool_max = 5 }");
    let orders = &config.pipelines["orders"];
    assert_eq!(orders.retry.max_backoff, MINUTE);
    assert_eq!(orders.allow.sql.as_ref().map(|sql| (sql.pool_min, sql.pool_max)), Some((5, Some(5))));
}

#[test]
fn settings_reach_the_plugin_as_written() {
    let config = Site::new().with("settings = { \"a.b\" = 1.5, Since = 2024-05-01, list = [{ x = \"X\" }] }");
    let expected = serde_json::json!({ "a.b": 1.5, "Since": "2024-05-01", "list": [{ "x": "X" }] });
    assert_eq!(config.pipelines["orders"].settings.0, expected);
}

#[test]
fn side_topics_are_named_after_the_group_unless_configured() {
    let orders = &Site::new().with("group = \"shop\"\nside_topics.replay = \"again\"").pipelines["orders"];
    assert_eq!(orders.side_topic(SideTopic::DeadLetters), "shop.dlq");
    assert_eq!(orders.side_topic(SideTopic::Replay), "again");
    assert_eq!(orders.side_topic(SideTopic::Retry(90 * SECOND)), "shop.retry.1m30s");
    assert_eq!(orders.side_topic(SideTopic::Deferred(Priority::Background)), "shop.deferred.background");
}

#[test]
fn a_retry_topic_is_recognised_by_its_name_alone() {
    let orders = &Site::new().with("side_topics.prefix = \"w\"").pipelines["orders"];
    for delay in [1, 1_500, 60_000, 3_661_000, 2_592_000_000].map(Duration::from_millis) {
        assert_eq!(orders.retry_delay_of(&orders.side_topic(SideTopic::Retry(delay))), Some(delay));
    }
    for foreign in ["orders.retry.1m", "w.retry.60s", "w.retry.", "w.retry.1m.dlq", "w2.retry.1m", "w.dlq"] {
        assert_eq!(orders.retry_delay_of(foreign), None, "{foreign}");
    }
}

#[test]
fn a_pipeline_may_watch_the_dead_letters_of_another() {
    let config = Site::new().with("[pipelines.alerts]\ntopics = \"orders.dlq\"\nhandler = \"h.wasm\"");
    assert_eq!(config.pipelines["alerts"].topics, ["orders.dlq"]);
}

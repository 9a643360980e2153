//! What only RocketMQ has, beside its own client and tools: FIFO topics, tags, and a commit with no metadata.

use std::{ops::Range, time::Duration};

use serde_json::json;
use weir_services::rocketmq::{self, Message, PASSWORD, USER, mqadmin};
use weir_test_support::{Broker, Host, Receiver, Record, Reply, Rocketmq, Switch, eventually, throughout};

use super::Stage;
use crate::{
    backlog::backlog,
    operator::{Operator, assert_says},
    replay::moment,
    scene::{A_WHILE, PIPELINE, assert_first_deliveries, number_of, numbered, sorted, webhook},
};

fn stage(queues: i32, receiver: Receiver) -> Stage<Rocketmq> {
    Stage::new(Rocketmq::shared(), queues, receiver)
}

#[test]
fn a_fifo_topic_from_the_java_client_keeps_its_groups_order_through_tags_and_every_compression() {
    const GROUPS: u32 = 13;
    let broker = Rocketmq::shared();
    let (topic, group) = (broker.name("orders"), broker.name("workers"));
    let create = [
        "updateTopic",
        "-c",
        "DefaultCluster",
        "-t",
        &topic,
        "-r",
        "2",
        "-w",
        "2",
        "-a",
        "+message.type=FIFO",
    ];
    assert_says(&mqadmin(broker.servers(), &create).unwrap(), "success");
    // "Aa" and "BB" have one hash, by which the broker filters.
    let tag = |number: u32| ["Aa", "BB", "paid", "viewed"][number as usize % 4];
    let message = |number: u32| Message {
        tag: tag(number),
        fifo_group: format!("account-{}", number % GROUPS),
        compression: ["ZLIB", "LZ4", "ZSTD"][number as usize % 3],
        body: format!("{number:0width$}", width = if number.is_multiple_of(5) { 1 } else { 5000 }),
    };
    rocketmq::produce(broker.servers(), &topic, (0..400).map(message)).unwrap();

    let receiver = Receiver::start(|_| Reply::ok().after(Duration::from_millis(fastrand::u64(..20))));
    let stage = Stage { receiver, topic, group, broker };
    let mut host = Host::start(&stage.config(json!({ "tags": "Aa || paid" })));
    stage.await_accepted(200);
    assert_eq!(host.order("replay", &["--since", "1h", "--dry-run"])["replayed"], 200);
    stage.finish(&mut host);
    assert_first_deliveries(&stage.receiver, (0..400).step_by(2), GROUPS);
}

#[test]
fn one_queue_feeds_many_calls_and_what_finished_behind_a_waiting_one_is_not_repeated_after_a_kill() {
    let (all_running, first_released) = (Switch::default(), Switch::default());
    let gates = (all_running.clone(), first_released.clone());
    let stage = stage(
        1,
        Receiver::start(move |it| Reply::ok().once(if it.body == "0" { &gates.1 } else { &gates.0 })),
    );
    stage.send(numbered(0..200, 200));
    let mut host = Host::start(&stage.config(json!({ "timeout": "5m", "adaptive": false })));
    eventually("all run at once", || stage.receiver.requests().len() == 200);
    throughout(A_WHILE, "none comes again", || stage.receiver.requests().len() == 200);
    all_running.turn_on();
    stage.await_accepted(199);

    let progress = mqadmin(stage.broker.servers(), &["consumerProgress", "-g", &stage.group]).unwrap();
    let row = progress.lines().find(|line| line.starts_with(&stage.topic)).expect(&progress);
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(3).take(3)), ["200", "0", "200"], "{progress}");
    assert_eq!(host.weir(&["doctor", "--json"]).json_lines()[0]["figures"]["lag"], 1);

    host.kill();
    first_released.turn_on();
    host.run();
    eventually("the first runs again", || stage.receiver.times_seen("0") == 2);
    stage.finish(&mut host);
    assert_eq!(stage.receiver.requests().len(), 201);
    for own in ["%RETRY%", "%DLQ%"] {
        assert_eq!(stage.broker.count(&format!("{own}{}", stage.group)), 0);
    }
}

#[test]
fn hosts_divide_the_queues() {
    let stage = stage(4, Receiver::accepting());
    let hosts = ["/first", "/second"].map(|path| stage.host_posting_to(path, json!({})));
    eventually("each has two", || hosts.iter().all(|host| host.status()["partitions"] == 2));
    stage.send((0..40).map(|number| Record::new(number.to_string()).in_partition(number % 4)));
    stage.await_accepted(40);
    assert_eq!(["/first", "/second"].map(|path| stage.receiver.requests_to(path)), [20, 20]);
}

#[test]
fn fresh_first_serves_new_messages_before_a_backlog_and_loses_none_across_a_kill() {
    const BACKLOG: u32 = 2000;
    let recovered = Switch::default();
    let is_fast = recovered.clone();
    let is_slow = move |body: &str| number_of(body) < BACKLOG && !is_fast.is_on();
    let stage = stage(
        2,
        Receiver::start(move |it| {
            Reply::ok().after(Duration::from_millis(if is_slow(&it.body) { 400 } else { 0 }))
        }),
    );
    stage.send(numbered(0..BACKLOG, 40));
    let keys = json!({ "allow": { "reorder": true }, "concurrency": 8, "window": { "messages": 400 } });
    let mut host = Host::start(&stage.config(keys));
    stage.await_accepted(1);
    backlog(&host, "fresh-first", &[]);
    for new in [BACKLOG..BACKLOG + 50, BACKLOG + 50..BACKLOG + 100] {
        stage.send(numbered(new.clone(), 40));
        eventually("the new ones are served", || {
            new.clone().all(|it| stage.receiver.times_seen(&it.to_string()) > 0)
        });
        assert!(stage.receiver.accepted_count() < BACKLOG as usize);
        host.kill();
        host.run();
        host.await_ready();
    }
    recovered.turn_on();
    stage.await_accepted(BACKLOG + 100);
    stage.finish(&mut host);
}

#[test]
fn a_new_group_may_start_at_the_end_and_a_period_can_be_replayed() {
    let stage = stage(3, Receiver::accepting());
    stage.send(numbered(0..30, 7));
    let since = moment();
    stage.send(numbered(30..50, 7));
    let until = moment();
    stage.send(numbered(50..80, 7));
    let refusal = Host::install(&stage.config(json!({ "start": "committed" }))).weir(&["check"]);
    assert_says(&refusal.text(), "no commit");

    let host = Host::start(&stage.config(json!({ "start": "latest" })));
    eventually("the start is committed", || stage.broker.backlog(&stage.group, &stage.topic) == 0);
    assert_eq!(host.order("replay", &["--since", &since, "--until", &until])["replayed"], 20);
    stage.await_accepted(20);
    assert_eq!(
        sorted(stage.receiver.accepted_bodies().iter().map(|body| number_of(body))),
        Vec::from_iter(30..50)
    );
}

#[test]
fn a_login_works_over_tls_and_a_wrong_one_is_named() {
    let (server, receiver) = (weir_services::Rocketmq::start_with_login().unwrap(), Receiver::accepting());
    let config = |properties| {
        let config = Rocketmq::at(&server.servers()).config().client_properties(properties);
        config.pipeline(PIPELINE, webhook("orders", &receiver))
    };
    let login =
        |secret| json!({ "access.key": USER, "secret.key": secret, "ssl.ca.location": server.ca_file() });
    let mut host = Host::install(&config(login(PASSWORD)));
    host.run_with(&["--create-topics"]);
    host.await_ready();
    let message = |number: u32| Message {
        tag: "paid",
        fifo_group: "one".into(),
        compression: "ZLIB",
        body: number.to_string(),
    };
    rocketmq::produce(&server.servers(), "orders", (0..20).map(message)).unwrap();
    eventually("all arrive", || receiver.accepted_count() == 20);
    assert_first_deliveries(&receiver, 0..20, 1);
    assert_eq!(host.order("replay", &["--since", "1h"])["replayed"], 20, "a batch is signed too");

    let refusal = |properties| Host::install(&config(properties)).weir(&["check"]).text();
    assert_says(&refusal(login("wrong")), "secret.key");
    assert_says(&refusal(json!({ "ssl": true })), "ssl.ca.location");
}

#[test]
fn a_running_group_follows_an_operators_reset_and_a_retry_may_not_outlast_the_retention() {
    let stage = stage(1, Receiver::accepting());
    let late = stage.config(json!({ "retry": { "topics": ["7d"] }, "allow": { "reorder": true } }));
    assert_says(&Host::install(&late).weir(&["check"]).text(), "use shorter delays");

    stage.send(numbered(0..20, 1));
    let _host = Host::start(&stage.config(json!({})));
    eventually("all are committed", || stage.broker.backlog(&stage.group, &stage.topic) == 0);
    mqadmin(
        stage.broker.servers(),
        &["resetOffsetByTime", "-g", &stage.group, "-t", &stage.topic, "-s", "1"],
    )
    .unwrap();
    eventually("all run again", || stage.receiver.accepted_count() == 40);
}

#[test]
fn messages_that_took_the_place_of_a_lost_end_of_the_log_are_not_skipped() {
    let mut server = weir_services::Rocketmq::start(&[]).unwrap();
    let stage = Stage::new(Rocketmq::at(&server.servers()), 1, Receiver::accepting());
    stage.send(numbered(0..20, 1));
    let mut host = Host::start(&stage.config(json!({})));
    stage.await_accepted(20);
    host.freeze();
    server.kill();
    for part in ["commitlog", "consumequeue", "index"] {
        std::fs::remove_dir_all(server.store_dir().join(part)).unwrap();
    }
    server.restart().unwrap();
    eventually("the topic is back", || stage.broker.queues(&stage.topic) == 1);
    stage.send(numbered(20..70, 1));
    host.thaw();
    stage.await_accepted(70);
    host.await_warning(&["went back"]);
    stage.assert_each_once_in_order(70, 1);
}

#[test]
fn start_applies_only_to_a_group_that_has_never_committed() {
    let stage = stage(2, Receiver::accepting());
    let spread = |numbers: Range<u32>, queues| {
        numbers.map(move |number| Record::new(number.to_string()).in_partition(number as i32 % queues))
    };
    stage.send(spread(1000..1010, 2));
    let mut host = Host::start(&stage.config(json!({ "start": "latest" })));
    eventually("the start is committed", || stage.broker.backlog(&stage.group, &stage.topic) == 0);
    host.stop();

    stage.broker.topic("orders", 4);
    eventually("there are more queues", || stage.broker.queues(&stage.topic) == 4);
    stage.send(spread(0..20, 4));
    host.run();
    stage.await_accepted(20);
    stage.finish(&mut host);

    // This takes the group's offsets on the topic with it.
    stage.broker.delete_topic(&stage.topic);
    stage.broker.topic("orders", 4);
    stage.send(spread(20..40, 4));
    host.configure(&stage.config(json!({ "start": "committed" })));
    host.run();
    stage.await_accepted(40);
    stage.assert_each_once_in_order(40, 40);
}

#[test]
fn a_topic_that_is_made_again_right_after_the_first_pull_loses_nothing() {
    let stage = stage(1, Receiver::accepting());
    let _host = Host::start(&stage.config(json!({})));
    stage.send(numbered(0..20, 1));
    stage.await_accepted(1);
    stage.broker.delete_topic(&stage.topic);
    stage.broker.topic("orders", 1);
    stage.send(numbered(20..50, 1));
    eventually("the new topic's messages arrive", || {
        (20..50).all(|number| stage.receiver.times_seen(&number.to_string()) > 0)
    });
}

#[test]
fn a_topic_that_is_made_again_with_fewer_queues_and_the_same_offsets_is_read_from_its_start() {
    let stage = stage(3, Receiver::accepting());
    let in_first = |numbers| numbered(numbers, 1).map(|record| record.in_partition(0));
    stage.send(in_first(0..20));
    let mut host = Host::start(&stage.config(json!({ "idempotency": { "id": "position" } })));
    eventually("all are committed", || stage.broker.backlog(&stage.group, &stage.topic) == 0);
    host.freeze();
    // Order is promised only if a new topic takes a quarter of a second to grow past the reader.
    std::thread::sleep(std::time::Duration::from_millis(300));
    stage.broker.delete_topic(&stage.topic);
    stage.broker.topic("orders", 1);
    eventually("there are fewer queues", || stage.broker.queues(&stage.topic) == 1);
    stage.send(in_first(20..50));
    host.thaw();
    stage.await_accepted(50);
    eventually("no problem is left", || {
        let status = host.status();
        status["partitions"] == 1 && status["problems"] == json!([])
    });
    stage.assert_each_once_in_order(50, 1);
}

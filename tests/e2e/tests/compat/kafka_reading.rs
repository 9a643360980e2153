//! Kafka logs that are cut by an election, kept in slow storage, read under a quota, or inflate many times over.

use std::{array, collections::BTreeSet, ops::Range, process::Stdio, time::Duration};

use serde_json::{Value, json};
use weir_services::kafka::{self, NodePorts, start_cluster, tiered::TieredKafka};
use weir_test_support::{
    Config, DEADLINE, Host, Kafka, Process, Receiver, Record, Reply, Signal, eventually, eventually_within,
    free_port, plugin,
};

const MOST_MEMORY: u64 = 640 << 20;

fn posting(kafka: &Kafka, topic: &str, group: &str, receiver: &Receiver) -> Config {
    let keys = json!({
        "topics": [topic],
        "group": kafka.name(group),
        "handler": plugin("webhook"),
        "settings": { "url": receiver.url() },
        "allow": { "http": [receiver.url()] },
    });
    kafka.config().pipeline("orders", keys)
}

fn named(prefix: &str, numbers: Range<u32>) -> impl Iterator<Item = Record> {
    numbers.map(move |number| Record::keyed(format!("{prefix}-{number}"), format!("{prefix}-{number}")))
}

fn count_of(receiver: &Receiver, prefix: &str) -> usize {
    BTreeSet::from_iter(receiver.accepted_bodies().into_iter().filter(|body| body.starts_with(prefix))).len()
}

#[test]
fn what_follows_an_unclean_election_runs_whether_or_not_a_host_saw_it() {
    let ports =
        array::from_fn(|_| NodePorts { direct: free_port(), controller: free_port(), relayed: Vec::new() });
    let mut nodes = start_cluster(&ports).unwrap();
    let kafka = Kafka::at(&format!("127.0.0.1:{}", ports[2].direct));
    let topic = kafka.name("orders");
    let create = format!(
        "--bootstrap-server {} --create --topic {topic} --replica-assignment 1:2 \
         --config min.insync.replicas=1 --config unclean.leader.election.enable=true",
        kafka.servers()
    );
    kafka::tool("org.apache.kafka.tools.TopicCommand", create.split(' ')).unwrap();
    kafka.produce(&topic, named("kept", 0..10));

    // The second holds its commit below the cut, with finished ranges above it.
    let stuck = Receiver::start(|request| Reply::status(if request.body == "kept-5" { 503 } else { 200 }));
    let receivers = [Receiver::accepting(), stuck, Receiver::accepting()];
    let groups = ["stopped", "stuck", "frozen"];
    let mut hosts: [_; 3] =
        array::from_fn(|it| Host::start(&posting(&kafka, &topic, groups[it], &receivers[it])));
    nodes[1].stop(Signal::TERM).unwrap();
    kafka.produce(&topic, named("lost", 0..20));
    eventually("all have run the tail", || receivers.iter().all(|it| count_of(it, "lost") == 20));
    eventually("it is committed", || kafka.group(&kafka.name("frozen"), &topic).committed() == 30);
    hosts[..2].iter_mut().for_each(Host::stop);
    hosts[2].freeze();

    nodes[0].stop(Signal::KILL).unwrap();
    nodes[1].start().unwrap();
    // A client that has never heard of the old leader.
    let later = Kafka::at(kafka.servers());
    later.produce(&topic, named("new", 0..40));
    assert_eq!(later.count(&topic), 50, "the log was cut at 10");
    // The side topics allow no unclean election, and may have had their only whole copy there.
    nodes[0].start().unwrap();

    hosts[2].thaw();
    hosts[..2].iter_mut().for_each(Host::run);
    for (group, receiver) in groups.iter().zip(&receivers) {
        eventually(&format!("group {group} runs all that is new"), || count_of(receiver, "new") == 40);
    }
    assert_eq!(receivers[0].times_seen("kept-9"), 1, "reading resumes at the cut");
}

#[test]
fn a_backlog_in_slow_tiered_storage_runs() {
    let broker = TieredKafka::start().unwrap();
    let (kafka, receiver) = (Kafka::at(&broker.servers), Receiver::accepting());
    let topic = kafka.name("orders");
    let settings = [
        ("remote.storage.enable", "true"),
        ("segment.bytes", "20000"),
        ("local.retention.ms", "1"),
        ("retention.ms", "86400000"),
    ];
    // The third partition stays empty.
    kafka.create_topic(&topic, 3, &settings);
    for chunk in 0..10 {
        let records = named("old", chunk * 400..(chunk + 1) * 400);
        kafka.produce(&topic, records.map(|record| record.in_partition(chunk as i32 % 2)));
    }
    let offloaded = || (0..2).all(|partition| broker.has_offloaded(&topic, partition));
    eventually_within(DEADLINE * 2, "the first segments are only in tiered storage", offloaded);

    let _host = Host::start(&posting(&kafka, &topic, "workers", &receiver));
    eventually("all have run", || count_of(&receiver, "old") == 4000);
}

#[test]
fn a_client_under_a_quota_finishes_with_no_problem() {
    let (kafka, receiver) = (Kafka::shared(), Receiver::accepting());
    let (topic, client) = (kafka.topic("orders", 3), kafka.name("client"));
    let quota = format!(
        "--bootstrap-server {} --alter --entity-type clients --entity-name {client} \
         --add-config consumer_byte_rate=50000,request_percentage=5",
        kafka.servers()
    );
    kafka::tool("kafka.admin.ConfigCommand", quota.split(' ')).unwrap();
    for chunk in 0..20 {
        let bulk = |record: Record| record.with_header("bulk", vec![b'x'; 1000]);
        kafka.produce(&topic, named("slow", chunk * 50..(chunk + 1) * 50).map(bulk));
    }
    let config =
        posting(&kafka, &topic, "workers", &receiver).client_properties(json!({ "client.id": client }));
    let host = Host::start(&config);
    kafka.group(&kafka.name("workers"), &topic).await_no_lag_within(DEADLINE * 2);
    assert_eq!(count_of(&receiver, "slow"), 1000);
    assert!(!host.log().contains("trying again"), "{}", host.log());
}

/// The broker compresses what it is sent: here 1,200 MiB, in batches of one.
fn fill_with_air(kafka: &Kafka, topic: &str, codec: &str, partitions: i32) -> u64 {
    kafka.create_topic(topic, partitions, &[("compression.type", codec)]);
    let record = |number: i32| {
        Record::keyed(number.to_string(), vec![b'x'; 96 << 10]).in_partition(number / 10 % partitions)
    };
    (0..128).for_each(|chunk| kafka.produce(topic, (chunk * 100..(chunk + 1) * 100).map(record)));
    12_800
}

#[test]
fn memory_is_bounded_however_much_batches_inflate() {
    let kafka = Kafka::shared();
    for (codec, partitions) in [("gzip", 1), ("zstd", 64), ("lz4", 8)] {
        let topic = kafka.name(codec);
        let count = fill_with_air(&kafka, &topic, codec, partitions);
        let keys = json!({ "topics": [topic], "group": topic, "handler": plugin("misbehave") });
        let mut host = Host::start(&kafka.config().pipeline("orders", keys));
        kafka.group(&topic, &topic).await_no_lag_within(DEADLINE * 3);
        assert_eq!(kafka.group(&topic, &topic).committed(), count);
        let peak = host.usage().peak_rss_bytes;
        eprintln!("{codec} on {partitions} partitions: {} MiB", peak >> 20);
        assert!(peak < MOST_MEMORY);
    }
}

#[test]
fn listing_dead_letters_takes_bounded_memory_however_much_they_inflate() {
    let (kafka, receiver) = (Kafka::shared(), Receiver::accepting());
    let count = fill_with_air(&kafka, &kafka.name("workers.dlq"), "zstd", 1);
    let host = Host::install(&posting(&kafka, &kafka.topic("orders", 1), "workers", &receiver));
    let mut list = host.command(&["dlq", "list", "orders", "--json"]);
    // Nobody reads its output yet, so it stops with its prefetch full.
    let (mut output, writer) = std::io::pipe().unwrap();
    let mut process = Process::spawn(list.stdout(Stdio::from(writer)));
    drop(list);
    let (mut text, mut peak) = (Vec::new(), 0);
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(500));
        std::io::copy(&mut std::io::Read::take(&mut output, 100_000), &mut text).unwrap();
        peak = process.usage().peak_rss_bytes;
    }
    std::io::copy(&mut output, &mut text).unwrap();
    assert!(process.wait().success());
    assert_eq!(serde_json::Deserializer::from_slice(&text).into_iter::<Value>().count() as u64, count);
    eprintln!("dlq list: {} MiB", peak >> 20);
    assert!(peak < MOST_MEMORY / 2);
}

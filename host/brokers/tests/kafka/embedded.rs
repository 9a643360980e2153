//! The demo's broker.

use std::time::Duration;

use rdkafka::types::RDKafkaRespErr;
use weir_brokers::{EmbeddedCluster, Start};
use weir_core::{Checkpoint, Offset, Publish};

use crate::{
    member::{Member, numbers},
    stage::{Stage, browse, bytes, connect, text},
};

#[tokio::test]
async fn the_embedded_cluster_serves_all_that_a_pipeline_asks() {
    let cluster = EmbeddedCluster::start().unwrap();
    cluster.create_topic("orders", 1).unwrap();
    let (servers, broker) = (cluster.servers(), connect(&cluster.servers(), &[]));
    let stage = Stage { servers, broker, topic: "orders".into(), group: "demo".into(), partitions: 1 };

    assert_eq!(stage.broker.describe("orders").await.unwrap().unwrap().partitions, 1);
    assert!(stage.broker.describe("other").await.unwrap().is_none());
    assert_eq!(stage.broker.topics().await.unwrap(), ["orders"]);
    stage.send(0..10).await;
    let mut member = Member::subscribe(&*stage.broker, stage.subscription(Start::Earliest));
    assert_eq!(member.reads(10).await, numbers(0..10));
    member.commit(member.only().epoch, Checkpoint::at(Offset(4))).await.unwrap();
    assert_eq!(stage.commits().await, [Some(4)]);
    assert_eq!(browse(&*stage.broker, "orders").await.len(), 10);
    member.close().await;
}

#[tokio::test]
async fn a_group_that_is_refused_is_not_taken_for_a_silent_broker() {
    let cluster = EmbeddedCluster::start().unwrap();
    cluster.create_topic("orders", 1).unwrap();
    let broker = connect(&cluster.servers(), &[]);

    for (code, cause) in [
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED, "grant this user Read on the group"),
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_REQUEST, "Invalid request"),
    ] {
        cluster.refuse_groups(code, true);
        let refusal = broker.starting_points("demo", "orders", Start::Earliest).await.unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");

        cluster.refuse_groups(code, false);
        assert_eq!(broker.starting_points("demo", "orders", Start::Earliest).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_question_outlasts_the_election_of_a_leader() {
    let cluster = EmbeddedCluster::start().unwrap();
    cluster.create_topic("orders", 1).unwrap();
    cluster.lead("orders", 0, false).unwrap();
    // Each has a client of its own, so that neither learns of the leader from the other.
    let [one, other] = [(); 2].map(|()| connect(&cluster.servers(), &[]));
    let election = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        cluster.lead("orders", 0, true).unwrap();
    };
    let (stretches, points, ()) = tokio::join!(
        one.stretches("orders", None),
        other.starting_points("demo", "orders", Start::Earliest),
        election
    );
    assert_eq!((stretches.unwrap().len(), points.unwrap().len()), (1, 1));
}

fn receipt(number: usize) -> Publish {
    Publish { topic: "receipts".into(), key: None, payload: bytes(number.to_string()), headers: Vec::new() }
}

/// A leader takes any first batch from a producer that is new to it, so the one before may be missing.
#[tokio::test]
async fn a_refused_write_does_not_pass_for_written_because_the_next_one_was() {
    let cluster = EmbeddedCluster::start().unwrap();
    cluster.create_topic("receipts", 1).unwrap();
    let broker = connect(&cluster.servers(), &[("batch.num.messages", "2")]);
    cluster.refuse_next_write(Duration::from_millis(100));
    let results = broker.sink().unwrap().send(&[0, 1, 2, 3].map(receipt)).await;

    let acknowledged =
        Vec::from_iter((0..4).filter(|&number| results[number].is_ok()).map(|it| it.to_string()));
    let stored = browse(&*broker, "receipts").await;
    assert_eq!(acknowledged, Vec::from_iter(stored.iter().map(|(_, record)| text(record))));
    assert!(!acknowledged.is_empty());
}

#[tokio::test]
async fn a_keys_records_keep_their_order_when_a_new_leader_refuses_one_batch() {
    for keys in [1, 3] {
        let cluster = EmbeddedCluster::start().unwrap();
        cluster.create_topic("receipts", 1).unwrap();
        let broker = connect(&cluster.servers(), &[("batch.num.messages", "2")]);
        let keyed = |number: usize| Publish { key: bytes((number % keys).to_string()), ..receipt(number) };
        let (sink, mut unwritten) = (broker.sink().unwrap(), Vec::from_iter((0..9).map(keyed)));
        cluster.refuse_next_write(Duration::from_millis(100));
        for _try in 0..2 {
            let mut results = sink.send(&unwritten).await.into_iter();
            unwritten.retain(|_| results.next().unwrap().is_err());
        }
        let stored = browse(&*broker, "receipts").await;
        let mut stored =
            Vec::from_iter(stored.iter().map(|(_, record)| text(record).parse::<usize>().unwrap()));
        let mut expected = Vec::from_iter(0..9);
        [&mut stored, &mut expected].into_iter().for_each(|all| all.sort_by_key(|number| number % keys));
        assert_eq!(stored, expected);
    }
}

#[tokio::test]
async fn a_commit_that_is_throttled_does_not_fail_and_later_ones_keep_their_distance() {
    for refusal in [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_POLICY_VIOLATION,
    ] {
        let cluster = EmbeddedCluster::start().unwrap();
        cluster.create_topic("orders", 1).unwrap();
        let (servers, broker) = (cluster.servers(), connect(&cluster.servers(), &[]));
        let stage = Stage { servers, broker, topic: "orders".into(), group: "demo".into(), partitions: 1 };
        stage.send(0..10).await;
        let mut member = Member::subscribe(&*stage.broker, stage.subscription(Start::Earliest));
        member.reads(10).await;
        cluster.refuse_commits(refusal, 1);
        let began = std::time::Instant::now();
        for offset in 1..=3 {
            member.commit(member.only().epoch, Checkpoint::at(Offset(offset))).await.unwrap();
        }
        assert!(began.elapsed() >= Duration::from_millis(1500), "two commits a second at most");
        assert_eq!(stage.commits().await, [Some(3)]);
    }
}

#[tokio::test]
async fn a_replay_with_a_gap_in_its_writes_fails_and_names_the_cause() {
    let cluster = EmbeddedCluster::start().unwrap();
    for topic in ["receipts", "receipts.dlq", "receipts.dlq.replayed"] {
        cluster.create_topic(topic, 1).unwrap();
    }
    let broker = connect(&cluster.servers(), &[("batch.num.messages", "2")]);
    let mut replayer = broker.replayer("receipts.dlq").await.unwrap();
    cluster.refuse_next_write(Duration::from_millis(100));
    // No letter is named, so no marker's write takes the refusal.
    let refusal = replayer.replay(&[], [0, 1, 2, 3].map(receipt).into()).await.unwrap_err();
    assert!(refusal.to_string().contains("skipped sequence numbers"), "{refusal}");
}

//! Topics and the sink.

use std::time::Duration;

use weir_brokers::{BrokerError, NewTopic, SendError};
use weir_core::Publish;
use weir_services::kafka;

use crate::{
    member::Member,
    stage::{PATIENCE, Stage, browse, bytes, connect, text, unique},
};

#[tokio::test]
async fn a_topic_is_created_once_and_described() {
    let broker = connect(kafka::SERVERS, &[]);
    let retention = Some(Duration::from_secs(3600));
    let topic = NewTopic {
        name: unique("new"),
        partitions: 3,
        replication: 1,
        max_record_bytes: 5000,
        retention,
        beside: None,
    };
    assert!(broker.describe(&topic.name).await.unwrap().is_none());
    broker.create(&topic).await.unwrap();
    broker.create(&NewTopic { partitions: 1, ..topic.clone() }).await.unwrap();

    let info = broker.describe(&topic.name).await.unwrap().unwrap();
    assert_eq!(
        (info.partitions, info.replication, info.max_record_bytes, info.retention),
        (3, 1, Some(5000), retention)
    );
    assert!(broker.topics().await.unwrap().contains(&topic.name));

    let impossible = NewTopic { name: unique("new"), replication: 3, ..topic };
    assert!(matches!(broker.create(&impossible).await, Err(BrokerError::Refused(_))));
}

#[tokio::test]
async fn keys_go_to_the_partitions_that_java_picks() {
    // Hashes from Java's `Utils.murmur2`.
    let hashes: [(&str, i32); 3] = [("21", -973932308), ("foobar", -790332482), ("abc", 479470107)];
    let stage = Stage::new(7).await;
    stage.send_records(&hashes.map(|(key, _)| stage.record(key))).await;
    let records = browse(&*stage.broker, &stage.topic).await;
    for (key, hash) in hashes {
        let (partition, _) = records.iter().find(|(_, record)| text(record) == key).unwrap();
        assert_eq!(*partition, (hash & i32::MAX) % 7, "{key}");
    }
}

#[tokio::test]
async fn a_record_larger_than_every_buffer_goes_through_if_the_topic_takes_it() {
    let stage = Stage::on(kafka::SERVERS, 1, &[("max.message.bytes", "30000000")]).await;
    let large = Publish { payload: bytes(vec![b'x'; 20_000_000]), ..stage.record("") };
    stage.send_records(&[large, stage.record("small")]).await;
    let read = Member::join(&stage, &[]).reads(2).await;
    assert_eq!(Vec::from_iter(read.iter().map(String::len)), [20_000_000, 5]);
}

#[tokio::test]
async fn a_record_that_is_too_large_fails_alone() {
    let stage = Stage::on(kafka::SERVERS, 1, &[("max.message.bytes", "2000")]).await;
    let mut records = vec![stage.record("x".repeat(200)); 20];
    records[7] = stage.record("x".repeat(3000));
    let mut results = stage.broker.sink().unwrap().send(&records).await;
    assert!(matches!(results.remove(7), Err(SendError::BadRecord(why)) if why.contains("max.message.bytes")));
    results.into_iter().for_each(Result::unwrap);
    assert_eq!(browse(&*stage.broker, &stage.topic).await.len(), 19);
}

#[tokio::test]
async fn a_keys_records_keep_their_order_when_a_batch_is_refused_for_one_of_them() {
    for bad in [0, 1, 7] {
        let stage = Stage::on(kafka::SERVERS, 1, &[("max.message.bytes", "2000")]).await;
        let keyed = |number: u32| Publish {
            key: bytes((number % 2).to_string()),
            ..stage.record(number.to_string())
        };
        let mut records = Vec::from_iter((0..40).map(keyed));
        records[bad].payload = bytes("x".repeat(3000));
        let sink = connect(kafka::SERVERS, &[("batch.num.messages", "5")]).sink().unwrap();
        let mut results = sink.send(&records).await;
        assert!(matches!(results.remove(bad), Err(SendError::BadRecord(_))));
        results.into_iter().for_each(Result::unwrap);

        records.remove(bad);
        let mut stored = browse(&*stage.broker, &stage.topic).await;
        stored.sort_by_key(|(_, record)| record.key.clone());
        records.sort_by_key(|record| record.key.clone());
        let written = records.into_iter().map(|record| record.payload);
        assert_eq!(
            Vec::from_iter(stored.into_iter().map(|(_, record)| record.payload)),
            Vec::from_iter(written)
        );
    }
}

#[tokio::test]
async fn a_deleted_topic_is_named_and_takes_records_again_once_it_is_back() {
    let stage = Stage::new(1).await;
    let (sink, record) = (stage.broker.sink().unwrap(), [stage.record("x")]);
    sink.send(&record).await.remove(0).unwrap();
    stage.delete_topic().await;
    let fixed = async {
        let refusal = loop {
            if let Err(refusal) = sink.send(&record).await.remove(0) {
                break refusal;
            }
        };
        assert!(matches!(&refusal, SendError::Unavailable(why) if why.contains(&stage.topic)), "{refusal}");
        stage.create_topic(&[]).await;
        while sink.send(&record).await.remove(0).is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, fixed).await.unwrap();
    assert_eq!(browse(&*stage.broker, &stage.topic).await.len(), 1);
}

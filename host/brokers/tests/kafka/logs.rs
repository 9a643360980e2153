//! Logs that shrink, grow partitions, or are replaced under a reader.

use std::{
    fs::{self, File},
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList,
    admin::{AdminOptions, NewPartitions},
};
use weir_brokers::{EmbeddedCluster, Start};
use weir_core::{Checkpoint, Offset, Reader};
use weir_services::Kafka;

use crate::{
    member::{Member, numbers},
    stage::{PATIENCE, Stage, connect},
};

pub async fn delete_records(stage: &Stage, below: i64) {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&stage.topic, 0, rdkafka::Offset::Offset(below)).unwrap();
    stage.admin().delete_records(&list, &AdminOptions::new()).await.unwrap();
}

#[tokio::test]
async fn records_that_retention_took_are_reported_and_reading_goes_on() {
    let stage = Stage::new(1).await;
    stage.send(0..20).await;
    stage.commit_as_stranger(3, b"-");
    delete_records(&stage, 15).await;
    let mut member = Member::join(&stage, &[]);
    assert_eq!(member.reads(5).await, numbers(15..20));
    assert_eq!((member.only().start.next, member.seen.expired), (Offset(3), vec![(3, 15)]));
}

#[tokio::test]
async fn a_commit_past_the_end_is_not_believed() {
    let stage = Stage::new(1).await;
    stage.send(0..5).await;
    stage.commit_as_stranger(1000, b"-");
    assert_eq!(Member::join(&stage, &[]).reads(5).await, numbers(0..5));
    assert_eq!(stage.commits().await, [Some(0)]);
}

#[tokio::test]
async fn a_topic_that_is_created_again_is_read_from_its_start_whether_shorter_or_longer() {
    for (protocol, length) in [("classic", 4), ("classic", 50), ("consumer", 50)] {
        let stage = Stage::new(1).await;
        let mut member = Member::join(&stage, &[("group.protocol", protocol)]);
        stage.send(0..10).await;
        member.reads(10).await;
        let old = member.only().epoch;
        member.commit(old, Checkpoint::at(Offset(10))).await.unwrap();

        stage.delete_topic().await;
        stage.create_topic(&[]).await;
        stage.send(100..100 + length).await;
        member.room = Default::default();
        member.until("it has a new epoch", |seen| seen.owned.keys().any(|&epoch| epoch != old)).await;
        member.room = stage.subscription(Start::Earliest).prefetch;
        assert_eq!(member.reads(length as usize).await, numbers(100..100 + length), "{protocol}");
        assert!(!member.seen.owned.contains_key(&old));
    }
}

#[tokio::test]
async fn a_partition_that_is_added_under_latest_is_read_whole() {
    let stage = Stage::new(1).await;
    let mut member = Member::begin(&stage, Start::Latest).await.unwrap();
    member.owns(1).await;
    let more = NewPartitions::new(&stage.topic, 2);
    stage.admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    stage.send(0..50).await;
    assert_eq!(member.reads(50).await.len(), 50);
}

#[tokio::test]
async fn a_missing_topic_is_named_until_it_appears() {
    let stage = Stage::new(1).await;
    stage.delete_topic().await;
    let mut member = Member::join(&stage, &[]);
    member
        .until("it is named", |seen| seen.problem.as_ref().is_some_and(|text| text.contains(&stage.topic)))
        .await;
    stage.create_topic(&[]).await;
    member.until("all is well", |seen| seen.owned.len() == 1 && seen.problem.is_none()).await;
}

#[tokio::test]
async fn a_log_that_lost_its_tail_ends_the_epoch_and_what_follows_the_cut_is_read() {
    let mut kafka = Kafka::start(&[]).unwrap();
    let stage = Stage::on(&kafka.servers(), 1, &[]).await;
    let segment = kafka.data_dir().join(format!("{}-0/{:020}.log", stage.topic, 0));
    stage.send(0..10).await;
    let kept_bytes = fs::metadata(&segment).unwrap().len();
    stage.send(10..30).await;
    let mut member = Member::join(&stage, &[]);
    member.reads(30).await;
    let old = member.only().epoch;
    member.commit(old, Checkpoint::at(Offset(25))).await.unwrap();

    // An election alone ends no epoch.
    let whole = Stage::on(&kafka.servers(), 1, &[]).await;
    whole.send(0..10).await;
    let mut undisturbed = Member::join(&whole, &[]);
    undisturbed.reads(10).await;

    // This log is cut too, and grows back past all that was read of it, while nobody reads it.
    let mut unseen = Stage::on(&kafka.servers(), 1, &[]).await;
    let other_segment = kafka.data_dir().join(format!("{}-0/{:020}.log", unseen.topic, 0));
    unseen.send(0..10).await;
    let other_kept_bytes = fs::metadata(&other_segment).unwrap().len();
    unseen.send(10..30).await;
    let commits = [
        (Checkpoint::at(Offset(25)), 10),
        (
            Checkpoint {
                finished: vec![Offset(6)..Offset(8), Offset(9)..Offset(30)],
                ..Checkpoint::at(Offset(5))
            },
            5,
        ),
        (Checkpoint::at(Offset(8)), 8),
    ];
    for (group, (checkpoint, _)) in commits.iter().enumerate() {
        unseen.group = format!("stopped-{group}");
        let mut member = Member::join(&unseen, &[]);
        member.reads(30).await;
        member.commit(member.only().epoch, checkpoint.clone()).await.unwrap();
        member.close().await;
    }

    kafka.stop().unwrap();
    for (segment, kept_bytes) in [(segment, kept_bytes), (other_segment, other_kept_bytes)] {
        File::options().write(true).open(&segment).unwrap().set_len(kept_bytes).unwrap();
    }
    for mark_of_health in [".kafka_cleanshutdown", "recovery-point-offset-checkpoint"] {
        fs::remove_file(kafka.data_dir().join(mark_of_health)).unwrap();
    }
    kafka.restart().unwrap();
    stage.send(100..103).await;

    member.until("it reads to the new end", |seen| seen.read_to == Some(Offset(13))).await;
    assert!(member.seen.lost.contains(&old));
    assert!(member.reads(3).await.ends_with(&numbers(100..103)));

    whole.send(10..20).await;
    assert_eq!((undisturbed.reads(10).await, undisturbed.seen.lost), (numbers(10..20), Vec::new()));

    unseen.send(100..140).await;
    for (group, (_, resumes_at)) in commits.into_iter().enumerate() {
        unseen.group = format!("stopped-{group}");
        let mut member = Member::join(&unseen, &[]);
        let expected = [numbers(resumes_at..10), numbers(100..140)].concat();
        assert_eq!(member.reads(expected.len()).await, expected);
        assert_eq!(member.only().start, Checkpoint::at(Offset(resumes_at.into())));
    }
}

#[tokio::test]
async fn a_fresh_reader_whose_place_is_not_in_the_log_ends_its_epoch() {
    let stage = Stage::new(1).await;
    let mut member = Member::join(&stage, &[]);
    stage.send(0..10).await;
    member.reads(10).await;
    let epoch = member.only().epoch;
    for _ in 0..600 {
        member.source.seek(Reader { epoch, kind: weir_core::ReaderKind::Fresh }, Some(Offset(1000)));
        member.source.take(
            Reader { epoch, kind: weir_core::ReaderKind::Fresh },
            member.room.into(),
            &mut Vec::new(),
        );
        member.step();
        if !member.seen.lost.is_empty() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(member.seen.lost, [epoch]);
    assert_eq!(member.reads(10).await, numbers(0..10));
}

/// On the embedded cluster, which can be told to refuse fetches.
#[tokio::test]
async fn a_fresh_reader_that_fails_is_a_problem_until_it_reads_again() {
    let cluster = EmbeddedCluster::start().unwrap();
    cluster.create_topic("orders", 1).unwrap();
    let (servers, broker) = (cluster.servers(), connect(&cluster.servers(), &[]));
    let stage = Stage { servers, broker, topic: "orders".into(), group: "fresh".into(), partitions: 1 };
    let mut member = Member::subscribe(&*stage.broker, stage.subscription(Start::Earliest));
    member.owns(1).await;
    // The main reader is not asked, so its faults stay unseen.
    let (epoch, _) = member.seen.owned.pop_first().unwrap();
    let mut read_until = async |is_so: fn(Option<&str>) -> bool| {
        let deadline = Instant::now() + PATIENCE;
        while !is_so(member.seen.problem.as_deref()) {
            assert!(Instant::now() < deadline, "{:?}", member.seen);
            member.source.seek(Reader { epoch, kind: weir_core::ReaderKind::Fresh }, Some(Offset(0)));
            member.source.take(
                Reader { epoch, kind: weir_core::ReaderKind::Fresh },
                member.room.into(),
                &mut Vec::new(),
            );
            member.step();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    cluster.refuse_fetches(true);
    read_until(|problem| problem.is_some_and(|text| text.contains("the new messages of"))).await;
    cluster.refuse_fetches(false);
    stage.send(0..3).await;
    read_until(|problem| problem.is_none()).await;
    member.close().await;
}

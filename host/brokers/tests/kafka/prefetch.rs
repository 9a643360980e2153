//! What a reader holds, and batches that are large once inflated.

use std::time::{Duration, Instant};

use rdkafka::{TopicPartitionList, admin::AdminOptions};
use weir_brokers::Start;
use weir_core::{Publish, Room};
use weir_services::kafka;

use crate::{
    member::{Member, linger},
    stage::{Stage, browse, bytes, connect},
};

const LIMIT: &str = "receive.message.max.bytes";

/// Each record's key is its number.
async fn send_air(stage: &Stage, codec: &str, count: usize, len: usize) {
    let sink = connect(&stage.servers, &[("compression.type", codec)]).sink().unwrap();
    let record =
        |number: usize| Publish { payload: bytes(vec![b'x'; len]), ..stage.record(number.to_string()) };
    sink.send(&Vec::from_iter((0..count).map(record))).await.into_iter().for_each(Result::unwrap);
}

/// Prefetch is measured by what can still be read once the broker has deleted everything.
#[tokio::test]
async fn prefetch_is_bounded_in_inflated_bytes_for_every_codec() {
    for (codec, partitions) in [("gzip", 1), ("snappy", 8), ("lz4", 40), ("zstd", 40)] {
        let stage = Stage::new(partitions).await;
        send_air(&stage, codec, 1500, 50_000).await;
        let mut member = Member::join(&stage, &[]);
        member.room = Room::default();
        member.owns(partitions as usize).await;
        // Even the narrowest fetch of this inflates past the budget, and is trimmed after half a second.
        // That happens for a few partitions at a time.
        linger([&mut member], Duration::from_millis(2000 + 150 * partitions as u64)).await;

        let mut all = TopicPartitionList::new();
        all.add_partition_range(&stage.topic, 0, partitions as i32 - 1);
        all.set_all_offsets(rdkafka::Offset::End).unwrap();
        stage.admin().delete_records(&all, &AdminOptions::new()).await.unwrap();
        member.room = Room { messages: 10_000, bytes: 1 << 30 };
        let expired =
            |expired: &[(i64, i64)]| expired.iter().map(|(from, to)| to - from).sum::<i64>() as usize;
        member
            .until("it finds the rest gone", |seen| seen.records.len() + expired(&seen.expired) == 1500)
            .await;
        let held: usize = member.seen.records.iter().map(|record| record.weight()).sum();
        assert!(
            held <= stage.subscription(Start::Earliest).prefetch.bytes,
            "{codec}: {held} bytes were prefetched"
        );
    }
}

#[tokio::test]
async fn partitions_that_are_not_read_hold_up_no_other_and_lose_nothing_of_what_was_dropped() {
    let stage = Stage::new(4).await;
    send_air(&stage, "zstd", 1500, 50_000).await;
    let mut member = Member::join(&stage, &[]);
    member.room = Room::default();
    member.owns(4).await;
    member.room = Room { messages: 7, bytes: 1 << 20 };
    let written = browse(&*stage.broker, &stage.topic).await;
    assert_eq!(written.len(), 1500);
    for (epoch, assignment) in std::mem::take(&mut member.seen.owned) {
        let own = written.iter().filter(|(partition, _)| Some(*partition) == assignment.partition);
        let own = Vec::from_iter(own.map(|(_, record)| record.clone()));
        member.seen.owned = [(epoch, assignment)].into();
        member.until("its partition is read", |seen| seen.records.len() >= own.len()).await;
        assert!(std::mem::take(&mut member.seen.records) == own);
    }
}

#[tokio::test]
async fn a_backlog_that_is_taken_as_fast_as_it_comes_holds_up_no_other_partition() {
    let stage = Stage::new(3).await;
    send_air(&stage, "none", 60_000, 2000).await;
    let mut member = Member::join(&stage, &[]);
    member.room = Room::default();
    member.owns(3).await;
    let mut left = Vec::from_iter(member.seen.owned.iter().map(|(epoch, it)| (*epoch, it.end.0, it.end.0)));
    let began = Instant::now();
    while left.iter().all(|(_, left, _)| *left > 0) {
        assert!(began.elapsed() < Duration::from_secs(60), "{left:?}");
        member.step();
        tokio::time::sleep(Duration::from_millis(40)).await;
        for (epoch, left, _) in &mut left {
            let mut records = Vec::new();
            member.source.take(
                (*epoch).into(),
                Room { messages: 10_000, bytes: 8 << 20 }.into(),
                &mut records,
            );
            *left -= records.len() as i64;
        }
    }
    assert!(left.iter().all(|(_, left, end)| *left < end - end / 25), "{left:?}");
}

#[tokio::test]
async fn a_batch_that_inflates_past_the_clients_own_default_is_read() {
    let stage = Stage::new(1).await;
    send_air(&stage, "zstd", 1, 120_000_000).await;
    let mut member = Member::join(&stage, &[]);
    member.until("it has come", |seen| seen.records.len() == 1).await;
    assert_eq!(member.seen.records[0].payload.as_ref().unwrap().len(), 120_000_000);
}

#[tokio::test]
async fn a_batch_past_the_limit_is_named_with_the_setting_and_runs_if_the_client_has_inflated_it() {
    for (codec, is_stuck) in [("gzip", false), ("zstd", true), ("none", true)] {
        let stage = Stage::new(1).await;
        send_air(&stage, codec, 1, 900_000).await;
        let mut member = Member::join(&stage, &[(LIMIT, "100000")]);
        member.until("it is told", |seen| seen.oversize.is_some()).await;
        let oversize = member.seen.oversize.clone().unwrap();
        assert!(oversize.problem.contains(LIMIT) && oversize.is_stuck == is_stuck, "{oversize:?}");
        assert_eq!((member.seen.records.len(), &member.seen.problem), (usize::from(!is_stuck), &None));

        let mut browser = connect(kafka::SERVERS, &[(LIMIT, "100000")]).browse(&stage.topic).await.unwrap();
        let refusal = browser.next().await.err();
        assert_eq!(refusal.is_some_and(|refusal| refusal.to_string().contains(LIMIT)), is_stuck, "{codec}");
    }
}

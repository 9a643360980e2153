//! What a source delivers.

use std::{sync::Arc, time::Duration};

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::{sync::Notify, time::timeout};
use weir_brokers::Start;
use weir_core::{Header, Offset, Publish, Room};

use crate::{
    member::{Member, Seen, linger, numbers},
    stage::{PATIENCE, Stage, browse, bytes, connect, text},
};

#[tokio::test]
async fn every_codec_is_read() {
    let stage = Stage::new(1).await;
    let payload = |codec: &str| codec.repeat(500);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let sink = connect(&stage.servers, &[("compression.type", codec)]).sink().unwrap();
        sink.send(&[stage.record(payload(codec))]).await.remove(0).unwrap();
    }
    assert_eq!(Member::join(&stage, &[]).reads(5).await, codecs.map(payload));
}

#[tokio::test]
async fn only_committed_records_are_read_and_the_position_passes_the_markers() {
    let stage = Stage::new(1).await;
    let producer: BaseProducer =
        stage.foreign_client().set("transactional.id", &stage.group).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let begin = |payload: &str| {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&stage.topic).payload(payload)).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    begin("kept");
    producer.commit_transaction(PATIENCE).unwrap();
    begin("aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    begin("open");

    let mut member = Member::join(&stage, &[]);
    member.until("it is at the open transaction", |seen| seen.read_to == Some(Offset(4))).await;
    assert_eq!(member.reads(1).await, ["kept"]);
    assert_eq!(browse(&*stage.broker, &stage.topic).await.len(), 1);

    producer.commit_transaction(PATIENCE).unwrap();
    member.until("it is past the last marker", |seen| seen.read_to == Some(Offset(6))).await;
    assert_eq!(member.reads(1).await, ["open"]);
}

#[tokio::test]
async fn odd_bytes_come_back_as_they_were_written() {
    let stage = Stage::new(1).await;
    let header = |name: &[u8], value| Header { name: name.into(), value };
    let headers = vec![
        header(b"\xff\xfe", bytes(b"\0\x80")),
        header(b"a", bytes("x")),
        header(b"a", None),
        header(b"", bytes("")),
        header(b"", bytes("twice")),
    ];
    let written = [
        Publish { key: None, payload: None, ..stage.record("") },
        stage.record(""),
        Publish { headers, ..stage.record(Vec::from_iter(0..=255)) },
    ];
    stage.send_records(&written).await;

    let mut member = Member::join(&stage, &[]);
    member.until("all have come", |seen| seen.records.len() == 3).await;
    for (read, written) in member.seen.records.iter().zip(&written) {
        assert_eq!(
            (&read.key, &read.payload, &read.headers),
            (&written.key, &written.payload, &written.headers)
        );
        assert!(read.timestamp_ms > 0);
    }
}

#[tokio::test]
async fn a_headers_name_ends_at_a_nul() {
    let stage = Stage::new(1).await;
    stage.send_records(&[Publish { headers: vec![Header::text("a\0b", "x\0y")], ..stage.record("") }]).await;
    assert_eq!(browse(&*stage.broker, &stage.topic).await[0].1.headers, [Header::text("a", "x\0y")]);
}

#[tokio::test]
async fn a_take_stops_at_its_room_and_ends_are_told_of_a_partition_that_is_not_read() {
    let stage = Stage::new(1).await;
    let mut member = Member::join(&stage, &[]);
    member.room = Room::default();
    member.owns(1).await;
    stage.send(0..20_000).await;
    let epoch = member.only().epoch;
    member.until("the end is told", |seen| seen.ends == [(epoch, Offset(20_000))]).await;

    for (room, count) in [(Room { messages: 3, bytes: 1 << 20 }, 3), (Room { messages: 3, bytes: 1 }, 1)] {
        member.room = room;
        let before = member.seen.records.len();
        member.until("it takes some", |seen| seen.records.len() > before).await;
        assert!(member.seen.records.len() - before <= count);
    }
    member.room = Room { messages: 999, bytes: 1 << 20 };
    assert_eq!(member.reads(20_000).await, numbers(0..20_000));
}

/// Prefetch is measured by what can still be read once the broker has deleted everything.
#[tokio::test]
async fn prefetch_is_bounded_even_when_the_bulk_is_in_headers() {
    let stage = Stage::new(1).await;
    let headers = vec![Header::text("bulk", &"x".repeat(100_000))];
    stage.send_records(&vec![Publish { headers, ..stage.record("") }; 300]).await;
    let mut member = Member::join(&stage, &[]);
    member.room = Room::default();
    member.owns(1).await;
    linger([&mut member], Duration::from_secs(2)).await;

    crate::logs::delete_records(&stage, 300).await;
    member.room = Room { messages: 1000, bytes: 1 << 30 };
    member.until("it finds the rest gone", |seen| !seen.expired.is_empty()).await;
    let held: usize = member.seen.records.iter().map(|record| record.weight()).sum();
    assert!(held <= stage.subscription(Start::Earliest).prefetch.bytes, "{held} bytes were prefetched");
}

#[tokio::test]
async fn a_driver_that_sleeps_until_it_is_woken_gets_every_record() {
    let stage = Stage::new(1).await;
    let wake = Arc::new(Notify::new());
    let mut member =
        Member::driving(stage.broker.subscribe(stage.subscription(Start::Earliest), wake.clone()).unwrap());
    stage.send(0..50_000).await;
    member.room = Room { messages: usize::MAX, bytes: usize::MAX };
    while member.seen.records.len() < 50_000 {
        timeout(PATIENCE, wake.notified()).await.unwrap();
        member.step();
    }
    assert_eq!(member.reads(50_000).await, numbers(0..50_000));
}

#[tokio::test]
async fn side_topics_are_read_from_their_start_and_can_change() {
    let (stage, side) = (Stage::new(1).await, Stage::new(1).await);
    stage.send(0..3).await;
    side.send(3..5).await;
    let subscription = stage.subscription(Start::Latest);
    stage
        .broker
        .begin(&stage.group, &subscription.topics, Start::Latest, &subscription.bookmarks)
        .await
        .unwrap();
    let mut member = Member::subscribe(&*stage.broker, subscription);
    member.owns(1).await;
    let main = member.only().epoch;

    member.source.resubscribe(vec![side.topic.clone()]).unwrap();
    assert_eq!(member.reads(2).await, numbers(3..5));
    let other = Stage::new(2).await;
    member.source.resubscribe(vec![other.topic.clone()]).unwrap();
    let has_changed = |seen: &Seen| seen.owned.values().all(|owned| *owned.topic != side.topic);
    member.until("it reads the other", |seen| seen.owned.len() == 3 && has_changed(seen)).await;
    assert!(member.seen.owned.contains_key(&main));
}

#[tokio::test]
async fn a_browser_reads_many_partitions_up_to_where_they_ended() {
    let stage = Stage::new(20).await;
    stage.send(0..1000).await;
    let mut browser = stage.broker.browse(&stage.topic).await.unwrap();
    stage.send(1000..1100).await;
    let mut read = Vec::new();
    while let Some((_, record)) = browser.next().await.unwrap() {
        read.push(text(&record).parse::<u32>().unwrap());
    }
    read.sort();
    assert_eq!((browser.offsets(), read), (1000, Vec::from_iter(0..1000)));
}

//! Rebalances, commits and membership.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use weir_brokers::Start;
use weir_core::{Checkpoint, Offset};
use weir_services::{Kafka, kafka, process::free_ports};
use weir_test_support::{Condition, Relay, eventually};

use crate::{
    member::{Member, linger, numbers, until},
    stage::{Properties, Stage, connect},
};

const CONSUMER_PROTOCOL: (&str, &str) = ("group.protocol", "consumer");

fn with_gaps(next: i64, ranges: i64) -> Checkpoint {
    let finished = (0..ranges).map(|index| Offset(next + 1 + 2 * index)..Offset(next + 2 + 2 * index));
    Checkpoint { next: Offset(next), finished: finished.collect(), ..Checkpoint::default() }
}

async fn hands_over_only_after_release(properties: Properties<'_>, revoked: usize) {
    let stage = Stage::new(2).await;
    stage.send(0..100).await;
    let mut first = Member::join(&stage, properties);
    first.releases_at_once = false;
    first.reads(100).await;

    let mut second = Member::join(&stage, properties);
    until([&mut first, &mut second], "a revocation", |[first, _]| !first.revoked.is_empty()).await;
    linger([&mut first, &mut second], Duration::from_secs(2)).await;
    assert_eq!((first.seen.revoked.len(), second.seen.owned.len()), (revoked, 0));

    let going = first.seen.revoked.clone();
    for &epoch in &going {
        first.commit(epoch, with_gaps(10, 3)).await.unwrap();
        first.release(&[epoch]);
    }
    first.releases_at_once = true;
    until([&mut first, &mut second], "each has one", |both| both.map(|seen| seen.owned.len()) == [1, 1])
        .await;
    assert_eq!(second.only().start, with_gaps(10, 3));
    second.until("it reads", |seen| !seen.records.is_empty()).await;
    assert_eq!(second.seen.records[0].offset, Offset(10));

    first.commit(going[0], Checkpoint::at(Offset(1))).await.unwrap();
    assert!(!stage.commits().await.contains(&Some(1)), "an ended epoch was committed");

    second.close().await;
    first.owns(2).await;
    assert_eq!(first.seen.lost, []);
}

#[tokio::test]
async fn a_cooperative_rebalance_waits_for_the_release() {
    hands_over_only_after_release(&[], 1).await;
}

#[tokio::test]
async fn an_eager_rebalance_waits_for_the_release() {
    hands_over_only_after_release(&[("partition.assignment.strategy", "range")], 2).await;
}

#[tokio::test]
async fn a_rebalance_of_the_consumer_protocol_waits_for_the_release() {
    hands_over_only_after_release(&[CONSUMER_PROTOCOL], 1).await;
}

#[tokio::test]
async fn a_static_member_restarts_without_disturbing_the_other() {
    for protocol in ["classic", "consumer"] {
        let stage = Stage::new(2).await;
        let join = |name| Member::join(&stage, &[("group.instance.id", name), ("group.protocol", protocol)]);
        let (mut staying, mut restarting) = (join("a"), join("b"));
        until([&mut staying, &mut restarting], "each has one", |both| {
            both.map(|seen| seen.owned.len()) == [1, 1]
        })
        .await;
        let (kept, partition) = (staying.only().epoch, restarting.only().partition);

        restarting.close().await;
        let mut restarted = join("b");
        until([&mut staying, &mut restarted], "it is back", |[_, restarted]| restarted.owned.len() == 1)
            .await;
        assert_eq!((staying.only().epoch, restarted.only().partition), (kept, partition), "{protocol}");
    }
}

#[tokio::test]
async fn a_static_member_that_crashed_waits_for_its_old_session_to_end() {
    let stage = Stage::new(1).await;
    let properties = [CONSUMER_PROTOCOL, ("group.instance.id", "a")];
    Member::join(&stage, &properties).owns(1).await;
    let mut restarted = Member::join(&stage, &properties);
    restarted.owns(1).await;
    assert!(restarted.seen.failure.is_none());
}

#[tokio::test]
async fn a_member_that_takes_nothing_stays_in_the_group() {
    let stage = Stage::new(1).await;
    let mut member =
        Member::join(&stage, &[("session.timeout.ms", "3000"), ("max.poll.interval.ms", "3000")]);
    member.room = Default::default();
    member.owns(1).await;
    linger([&mut member], Duration::from_secs(5)).await;
    assert_eq!((member.seen.lost.len(), member.seen.revoked.len()), (0, 0));
}

#[tokio::test]
async fn latest_is_pinned_so_that_the_next_owner_misses_nothing() {
    let stage = Stage::new(1).await;
    stage.send(0..5).await;
    let mut first = Member::begin(&stage, Start::Latest).await.unwrap();
    first.owns(1).await;
    first.close().await;
    stage.send(5..8).await;
    let mut second = Member::begin(&stage, Start::Latest).await.unwrap();
    assert_eq!(second.reads(3).await, numbers(5..8));
}

#[tokio::test]
async fn committed_refuses_to_guess() {
    let stage = Stage::new(1).await;
    stage.send(0..5).await;
    for (start, expected) in [(Start::Earliest, Some(0)), (Start::Latest, Some(5)), (Start::Committed, None)]
    {
        let point = stage.broker.starting_points(&stage.group, &stage.topic, start).await.unwrap().remove(0);
        assert_eq!((point.committed, point.start, point.end), (None, expected.map(Offset), Offset(5)));
    }
    let refusal = Member::begin(&stage, Start::Committed).await.err().unwrap();
    assert!(refusal.to_string().contains("has no commit on partition 0"));
}

#[tokio::test]
async fn latest_is_committed_on_every_partition_before_any_member_joins() {
    for properties in [&[][..], &[CONSUMER_PROTOCOL], &[("group.instance.id", "a")]] {
        let stage = Stage::new(3).await;
        stage.send(0..30).await;
        let it = stage.subscription(Start::Latest);
        let broker = connect(&stage.servers, properties);
        broker.begin(&it.group, &it.topics, it.start, &it.bookmarks).await.unwrap();
        assert_eq!(stage.commits().await.into_iter().sum::<Option<i64>>(), Some(30), "{properties:?}");
    }
}

#[tokio::test]
async fn latest_holds_in_a_group_whose_other_member_has_committed_nothing() {
    let stage = Stage::new(1).await;
    stage.send(0..5).await;
    let mut config = stage.foreign_client();
    config.set("group.id", &stage.group).set("enable.auto.commit", "false");
    let stranger: BaseConsumer = config.create().unwrap();
    stranger.subscribe(&[&stage.topic]).unwrap();
    eventually("it has joined", || {
        stranger.poll(Duration::from_millis(50));
        stranger.assignment().unwrap().count() == 1
    });
    let it = stage.subscription(Start::Latest);
    stage.broker.begin(&it.group, &it.topics, it.start, &it.bookmarks).await.unwrap();
    drop(stranger);
    stage.send(5..8).await;
    assert_eq!(Member::subscribe(&*stage.broker, it).reads(3).await, numbers(5..8));
}

#[tokio::test]
async fn foreign_metadata_is_ignored_even_when_it_is_not_text() {
    let stage = Stage::new(1).await;
    stage.send(0..5).await;
    stage.commit_as_stranger(2, b"\xff\xfe weir1:2:");
    let mut member = Member::join(&stage, &[]);
    assert_eq!(member.reads(3).await, numbers(2..5));
    assert_eq!(member.only().start, Checkpoint::at(Offset(2)));
}

#[tokio::test]
async fn a_group_is_taken_over_from_a_java_consumer_and_handed_back() {
    let stage = Stage::new(1).await;
    stage.send(0..30).await;
    let java_reads = |count: &str| {
        let args = ["--bootstrap-server", kafka::SERVERS, "--topic", &stage.topic, "--group", &stage.group];
        let args =
            args.into_iter().chain(["--from-beginning", "--timeout-ms", "60000", "--max-messages", count]);
        let output = kafka::tool("org.apache.kafka.tools.consumer.ConsoleConsumer", args).unwrap();
        Vec::from_iter(output.lines().map(str::to_owned))
    };
    assert_eq!(java_reads("10"), numbers(0..10));

    let mut member = Member::join(&stage, &[]);
    assert_eq!(member.reads(20).await, numbers(10..30));
    member.commit(member.only().epoch, with_gaps(20, 2)).await.unwrap();
    member.close().await;
    assert_eq!(java_reads("10"), numbers(20..30));
}

/// These share one test because each private broker takes seconds to start.
#[tokio::test(flavor = "multi_thread")]
async fn a_strict_or_unreachable_broker_costs_repeats_at_most() {
    let [port, controller_port] = free_ports().unwrap();
    let relay = Relay::to(port);
    let servers = format!("127.0.0.1:{}", relay.port());
    let _kafka = Kafka::start(&[
        ("offset.metadata.max.bytes", "100"),
        ("group.consumer.session.timeout.ms", "5000"),
        ("listeners", &format!("PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}")),
        ("advertised.listeners", &format!("PLAINTEXT://{servers}")),
        ("controller.quorum.voters", &format!("1@127.0.0.1:{controller_port}")),
    ])
    .unwrap();
    metadata_shrinks_to_the_brokers_limit(&Stage::on(&servers, 1, &[]).await).await;
    a_member_that_is_cut_off_reports_the_loss_and_rejoins(&servers, &relay).await;
}

async fn metadata_shrinks_to_the_brokers_limit(stage: &Stage) {
    stage.send(0..3000).await;
    let mut member = Member::join(stage, &[]);
    member.owns(1).await;
    member.commit(member.only().epoch, with_gaps(7, 1000)).await.unwrap();
    member.close().await;

    let mut next = Member::join(stage, &[]);
    next.owns(1).await;
    let kept = next.only().start.finished.len() as i64;
    assert!((1..50).contains(&kept), "{kept} ranges");
    assert_eq!(next.only().start, with_gaps(7, kept));
}

async fn a_member_that_is_cut_off_reports_the_loss_and_rejoins(servers: &str, relay: &Relay) {
    let stages = [Stage::on(servers, 1, &[]).await, Stage::on(servers, 1, &[]).await];
    let mut classic = Member::join(&stages[0], &[("session.timeout.ms", "5000")]);
    let mut modern = Member::join(&stages[1], &[CONSUMER_PROTOCOL]);
    until([&mut classic, &mut modern], "both are settled", |both| {
        both.iter().all(|seen| !seen.ends.is_empty())
    })
    .await;

    relay.set(Condition::Cut);
    let cut_at = Instant::now();
    modern.source.commit(vec![(modern.only().epoch, Checkpoint::at(Offset(0)))]);
    until([&mut classic, &mut modern], "both know", |both| both.iter().all(|seen| seen.lost.len() == 1))
        .await;
    assert!(cut_at.elapsed() < Duration::from_secs(40), "the broker's session timeout was not learnt");
    until([&mut classic, &mut modern], "both say why", |both| both.iter().all(|seen| seen.problem.is_some()))
        .await;
    assert!(modern.seen.committed.is_some());

    relay.set(Condition::Sound);
    let is_back = |seen: &&crate::member::Seen| seen.owned.len() == 1 && seen.problem.is_none();
    until([&mut classic, &mut modern], "both are back", |both| both.iter().all(is_back)).await;
    stages[1].send(0..3).await;
    assert_eq!(modern.reads(3).await, numbers(0..3));

    relay.set(Condition::Cut);
    let closed =
        tokio::time::timeout(Duration::from_secs(5), modern.source.close(Duration::from_secs(1))).await;
    assert!(closed.is_ok(), "closing outlasted its deadline");
}

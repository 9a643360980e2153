//! Side topics are shared out, and committed, in a group of their own.

use weir_brokers::{Start, Subscription, side_group};
use weir_core::{Checkpoint, Offset};

use crate::{
    member::{Member, Seen, until},
    stage::{Properties, Stage, connect},
};

fn join(source: &Stage, side: &Stage, properties: Properties) -> Member {
    let subscription = Subscription {
        side_topics: vec![side.topic.clone()],
        side_partitions: side.partitions,
        ..source.subscription(Start::Earliest)
    };
    Member::subscribe(&*connect(&source.servers, properties), subscription)
}

/// How many partitions of the source and of the side topic each member has.
fn shares<const N: usize>(members: [&Seen; N], source: &Stage) -> [(usize, usize); N] {
    members.map(|seen| {
        let sources = seen.owned.values().filter(|owned| *owned.topic == source.topic).count();
        (sources, seen.owned.len() - sources)
    })
}

async fn each_new_member_gets_its_share_of_the_source(properties: Properties<'_>) {
    let (source, side) = (Stage::new(6).await, Stage::new(18).await);
    let mut first = join(&source, &side, properties);
    first.owns(24).await;
    let mut second = join(&source, &side, properties);
    until([&mut first, &mut second], "two share evenly", |all| shares(all, &source) == [(3, 9); 2]).await;
    let mut third = join(&source, &side, properties);
    until([&mut first, &mut second, &mut third], "three share evenly", |all| {
        shares(all, &source) == [(2, 6); 3]
    })
    .await;
    assert_eq!(first.seen.revoked.len(), 24 - 8, "more moved than had to");

    third.close().await;
    until([&mut first, &mut second], "two share again", |all| shares(all, &source) == [(3, 9); 2]).await;
    assert_eq!((first.seen.lost.len(), second.seen.lost.len()), (0, 0));
}

#[tokio::test]
async fn the_source_is_spread_evenly_by_default() {
    each_new_member_gets_its_share_of_the_source(&[]).await;
}

#[tokio::test]
async fn the_source_is_spread_evenly_under_the_consumer_protocol() {
    each_new_member_gets_its_share_of_the_source(&[("group.protocol", "consumer")]).await;
}

#[tokio::test]
async fn one_commit_reaches_both_groups_and_is_answered_once() {
    let (source, side) = (Stage::new(1).await, Stage::new(1).await);
    source.send(0..5).await;
    side.send(0..5).await;
    let mut member = join(&source, &side, &[]);
    member.reads(10).await;
    member.until("the ends of both come together", |seen| seen.ends.len() == 2).await;

    let next = |topic: &str| Checkpoint::at(Offset(if topic == source.topic { 2 } else { 3 }));
    member.source.commit(member.seen.owned.values().map(|owned| (owned.epoch, next(&owned.topic))).collect());
    member.until("the commit is answered", |seen| matches!(seen.committed, Some(Ok(())))).await;
    let group = side_group(&source.group);
    let points = side.broker.starting_points(&group, &side.topic, Start::Earliest).await.unwrap();
    assert_eq!((source.commits().await, points[0].committed), (vec![Some(2)], Some(Offset(3))));
    // A second answer would fail this step.
    member.step();
    member.close().await;

    let mut successor = join(&source, &side, &[]);
    successor.owns(2).await;
    assert!(successor.seen.owned.values().all(|owned| owned.start == next(&owned.topic)));
}

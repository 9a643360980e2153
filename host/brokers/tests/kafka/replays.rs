//! What the broker remembers of replays.

use weir_brokers::BrokerError;
use weir_core::{Offset, Publish};

use crate::stage::{Stage, browse, text};

#[tokio::test]
async fn a_second_replayer_knows_what_the_first_did_and_stops_it() {
    let (dead, target) = (Stage::new(2).await, Stage::new(1).await);
    assert!(!dead.broker.replayed(&dead.topic).await.unwrap().contains(0, Offset(5)));
    let mut first = dead.broker.replayer(&dead.topic).await.unwrap();
    first.replay(&[(0, Offset(5)), (1, Offset(70_000))], vec![target.record("first")]).await.unwrap();

    let mut second = dead.broker.replayer(&dead.topic).await.unwrap();
    let known = [(0, 5), (1, 70_000), (1, 5), (0, 6)]
        .map(|(at, offset)| second.replayed().contains(at, Offset(offset)));
    assert_eq!(known, [true, true, false, false]);

    let late = first.replay(&[(0, Offset(6))], vec![target.record("late")]).await;
    assert!(matches!(&late, Err(BrokerError::Refused(why)) if why.contains("taken over")), "{late:?}");
    second.replay(&[(0, Offset(6))], vec![target.record("second")]).await.unwrap();

    dead.broker.replayer(&dead.topic).await.unwrap();
    let copies = browse(&*target.broker, &target.topic).await;
    assert_eq!(Vec::from_iter(copies.iter().map(|(_, copy)| text(copy))), ["first", "second"]);
}

#[tokio::test]
async fn a_batch_that_fails_is_neither_delivered_nor_remembered() {
    let (dead, target) = (Stage::new(1).await, Stage::new(1).await);
    let noise = Vec::from_iter((0..2_000_000).map(|_| fastrand::u8(..)));
    let too_large = Publish { key: None, ..target.record(noise) };
    let mut replayer = dead.broker.replayer(&dead.topic).await.unwrap();
    assert!(
        replayer
            .replay(&[(0, Offset(0)), (0, Offset(1))], vec![target.record("fine"), too_large])
            .await
            .is_err()
    );
    assert!(!dead.broker.replayer(&dead.topic).await.unwrap().replayed().contains(0, Offset(0)));
    assert_eq!(browse(&*target.broker, &target.topic).await, []);
}

#[tokio::test]
async fn replays_of_a_deleted_topic_hide_nothing_in_its_successor() {
    let dead = Stage::new(1).await;
    dead.broker.replayer(&dead.topic).await.unwrap().replay(&[(0, Offset(0))], Vec::new()).await.unwrap();
    dead.delete_topic().await;
    dead.create_topic(&[]).await;
    assert!(!dead.broker.replayer(&dead.topic).await.unwrap().replayed().contains(0, Offset(0)));
}

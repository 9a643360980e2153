//! Remembers replays in the topic `<dead-letter topic>_replayed`.
//!
//! A marker follows the copies that it names, so a crash between them repeats one batch. A replay
//! begins with an empty marker, and stops when it finds one that it did not write.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use weir_core::{Offset, Publish};

use super::{Rocketmq, frame::Fault, sink, write::Wait};
use crate::{Broker, BrokerError, Browser, NewTopic, Replayed, Replayer, Stretch};

pub struct RocketReplayer {
    broker: Rocketmq,
    dead_letters: String,
    replayed: Replayed,
    /// How many markers there are, unless another replay has written some.
    markers: u64,
}

pub fn markers_topic(dead_letters: &str) -> String {
    format!("{dead_letters}_replayed")
}

pub async fn replayed(broker: &Rocketmq, dead_letters: &str) -> Result<Replayed, BrokerError> {
    let (topic, mut replayed) = (markers_topic(dead_letters), Replayed::default());
    if broker.cluster.find_route(&topic, Duration::ZERO).await?.is_none() {
        return Ok(replayed);
    }
    // A marker that is older than every letter was made for a topic that has since been deleted.
    let first =
        |Stretch { partition, offsets }| Stretch { partition, offsets: offsets.start..offsets.start.next() };
    let firsts: Vec<_> = broker.stretches(dead_letters, None).await?.into_iter().map(first).collect();
    let (mut letters, mut oldest_ms) =
        (broker.browse_stretches(dead_letters, &firsts).await?, HashMap::new());
    while let Some((partition, letter)) = letters.next().await? {
        oldest_ms.insert(partition, letter.timestamp_ms);
    }
    let mut markers = broker.browse(&topic).await?;
    while let Some((_, marker)) = markers.next().await? {
        for (partition, offset) in Replayed::places_in(&marker) {
            if oldest_ms.get(&partition).is_some_and(|oldest_ms| *oldest_ms <= marker.timestamp_ms) {
                replayed.insert(partition, offset);
            }
        }
    }
    Ok(replayed)
}

/// The markers' count, and when the newest was stored. Both change while a replay runs.
pub async fn activity(broker: &Rocketmq, dead_letters: &str) -> Result<(u64, Option<i64>), BrokerError> {
    let (topic, cluster, mut count, mut newest_ms) = (markers_topic(dead_letters), &broker.cluster, 0, None);
    let explain = |fault: Fault| fault.explain(&format!("read topic `{topic}`"));
    for queue in &cluster.find_route(&topic, Duration::ZERO).await?.unwrap_or_default().readable {
        let end = queue.end(cluster).await.map_err(explain)?;
        count += Offset(0).until(end);
        let newest = queue.peek(cluster, Offset((end.0 - 1).max(0))).await.map_err(explain)?;
        newest_ms = newest_ms.max(newest.map(|marker| marker.stored_ms));
    }
    Ok((count, newest_ms))
}

impl RocketReplayer {
    pub async fn take_over(broker: &Rocketmq, dead_letters: &str) -> Result<Self, BrokerError> {
        let beside = Some(dead_letters.to_owned());
        broker
            .create(&NewTopic {
                name: markers_topic(dead_letters),
                partitions: 1,
                beside,
                ..NewTopic::default()
            })
            .await?;
        let mut replayer = Self {
            broker: broker.clone(),
            dead_letters: dead_letters.to_owned(),
            replayed: Replayed::default(),
            markers: 0,
        };
        replayer.markers = replayer.count_markers().await?;
        replayer.mark(&[]).await?;
        // Time for a batch of the last replay to land, if one was on its way.
        tokio::time::sleep(Duration::from_millis(500)).await;
        replayer.markers = replayer.count_markers().await?;
        replayer.replayed = replayed(broker, dead_letters).await?;
        Ok(replayer)
    }

    async fn count_markers(&self) -> Result<u64, BrokerError> {
        let stretches = self.broker.stretches(&markers_topic(&self.dead_letters), None).await?;
        Ok(stretches.iter().map(|stretch| Offset(0).until(stretch.offsets.end)).sum())
    }

    async fn mark(&mut self, letters: &[(i32, Offset)]) -> Result<(), BrokerError> {
        let topic = markers_topic(&self.dead_letters);
        self.send(&[Publish {
            topic,
            key: None,
            payload: Some(Replayed::marker(letters)),
            headers: Vec::new(),
        }])
        .await?;
        self.markers += 1;
        Ok(())
    }

    async fn send(&self, records: &[Publish]) -> Result<(), BrokerError> {
        let sent: Result<(), _> =
            sink::send(&self.broker.cluster, records, Wait::ForReplicas).await.into_iter().collect();
        sent.map_err(|error| BrokerError::Unavailable(format!("cannot replay: {error}")))
    }
}

#[async_trait]
impl Replayer for RocketReplayer {
    fn replayed(&self) -> &Replayed {
        &self.replayed
    }

    async fn browse(&mut self) -> Result<Box<dyn Browser>, BrokerError> {
        self.broker.browse(&self.dead_letters).await
    }

    async fn replay(&mut self, letters: &[(i32, Offset)], copies: Vec<Publish>) -> Result<(), BrokerError> {
        if self.count_markers().await? > self.markers {
            return Err(BrokerError::Refused(
                "another replay of these dead letters has taken over; run this one again when it has ended"
                    .into(),
            ));
        }
        self.send(&copies).await?;
        self.mark(letters).await?;
        letters.iter().for_each(|&(partition, offset)| self.replayed.insert(partition, offset));
        Ok(())
    }
}

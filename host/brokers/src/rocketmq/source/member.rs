//! What a member of the group asks of a broker.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;
use serde_json::json;

use super::Shared;
use crate::rocketmq::{
    frame::{Fault, Request, code},
    others::MEMBER_PREFIX,
    queue::tag_expression,
    route::Queue,
};

pub struct Member {
    pub shared: Arc<Shared>,
    pub id: String,
}

impl Member {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { id: format!("{MEMBER_PREFIX}{}", shared.subscription.member), shared }
    }

    /// Says that this host is a member, and asks who is, in the order of their names.
    pub async fn join(&self, broker: &str, topics: &[&String]) -> Result<Vec<String>, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Members {
            consumer_id_list: Vec<String>,
        }
        let Shared { cluster, subscription, .. } = &*self.shared;
        let subscribed = |topic: &&String| {
            let tags = if subscription.topics.contains(topic) { &subscription.tags[..] } else { &[] };
            json!({ "topic": topic, "subString": tag_expression(tags), "expressionType": "TAG", "subVersion": 0 })
        };
        let consumer = json!({
            "groupName": subscription.group,
            "consumeType": "CONSUME_ACTIVELY",
            "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet": Vec::from_iter(topics.iter().map(subscribed)),
        });
        let heartbeat = json!({ "clientID": self.id, "consumerDataSet": [consumer] });
        cluster.ask(broker, Request::new(code::HEARTBEAT).carrying(heartbeat.to_string())).await?;
        let answer = cluster
            .ask(broker, Request::new(code::MEMBERS).with("consumerGroup", &subscription.group))
            .await?;
        let mut members = answer.json::<Members>()?.consumer_id_list;
        members.sort();
        Ok(members)
    }

    fn about_locks(&self, code: i16, queues: &BTreeSet<Queue>) -> Request {
        let queues: Vec<_> = queues.iter().map(Queue::as_json).collect();
        let body =
            json!({ "consumerGroup": self.shared.subscription.group, "clientId": self.id, "mqSet": queues });
        Request::new(code).carrying(body.to_string())
    }

    /// Takes or renews locks, and returns those that this host now has.
    pub async fn lock(&self, broker: &str, queues: &BTreeSet<Queue>) -> Result<BTreeSet<Queue>, Fault> {
        #[derive(Deserialize)]
        struct Locks {
            #[serde(rename = "lockOKMQSet")]
            granted: Vec<Lock>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Lock {
            topic: String,
            queue_id: i32,
        }
        if queues.is_empty() {
            return Ok(BTreeSet::new());
        }
        let locks: Locks =
            self.shared.cluster.ask(broker, self.about_locks(code::LOCK, queues)).await?.json()?;
        let granted: BTreeSet<_> = locks.granted.iter().map(|lock| (&*lock.topic, lock.queue_id)).collect();
        Ok(queues.iter().filter(|queue| granted.contains(&(&*queue.topic, queue.id))).cloned().collect())
    }

    pub async fn unlock(&self, broker: &str, queues: &BTreeSet<Queue>) -> Result<(), Fault> {
        if queues.is_empty() {
            return Ok(());
        }
        self.shared.cluster.ask(broker, self.about_locks(code::UNLOCK, queues)).await.map(drop)
    }

    /// Whatever fails here, the broker fixes by itself in a minute.
    pub async fn leave(&self, broker: &str, locked: &BTreeSet<Queue>) {
        let _ = self.unlock(broker, locked).await;
        let request = Request::new(code::LEAVE)
            .with("clientID", &self.id)
            .with("consumerGroup", &self.shared.subscription.group);
        let _ = self.shared.cluster.ask(broker, request).await;
    }
}

//! The fast path on RabbitMQ, and its yardstick: a lapin loop with Weir's prefetch and acknowledgements.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::{Connection, ConnectionProperties, options::BasicAckOptions};
use tokio::time::{Instant, interval};
use weir_test_support::{Broker, DEADLINE, Rabbitmq};

use crate::{
    bare_loop::{self, Subscription},
    orders,
    other_brokers::Course,
    report::Figure,
    stage::Stage,
};

const BACKLOG: u64 = 150_000;
/// Both are Weir's defaults on this broker.
const PREFETCH: u16 = 4_000;
const ACKNOWLEDGE_EVERY_MS: u64 = 10;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (server, messages, mut figures) =
        (weir_services::Rabbitmq::start(&[])?, stage.scaled(BACKLOG), Vec::new());
    for queue_type in ["classic", "quorum"] {
        let broker = &Rabbitmq::at(&server.url(), queue_type);
        let topic = &broker.topic("orders", 1);
        let course = Course {
            label: &format!("a {queue_type} queue"),
            broker,
            servers: broker.url(),
            topic,
            messages,
            bare_loop: "bare-rabbitmq",
            commit_interval_ms: ACKNOWLEDGE_EVERY_MS,
            refill: &|| {
                broker.send(topic, &mut (0..messages).map(orders::order));
                broker.await_count(topic, messages);
            },
            consumed: &|_| messages - broker.count(topic),
        };
        figures.extend(course.race(stage)?);
    }
    Ok(figures)
}

/// Ends by itself once it has been idle for long, should its parent have died.
#[tokio::main]
pub async fn consume(from: &Subscription) -> Result<()> {
    let connection = Connection::connect(&from.servers, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let consumer =
        channel.basic_consume(from.topic.as_str().into(), "".into(), Default::default(), Default::default());
    let (mut deliveries, mut ticks) =
        (consumer.await?, interval(Duration::from_millis(ACKNOWLEDGE_EVERY_MS)));
    let (mut newest, mut acknowledged_at) = (None, Instant::now());
    while acknowledged_at.elapsed() < DEADLINE {
        tokio::select! {
            delivery = deliveries.next() => {
                let delivery = delivery.context("the broker cancelled the consumer")??;
                bare_loop::parse(&delivery.data)?;
                newest = Some(delivery.delivery_tag);
            }
            now = ticks.tick() => if let Some(tag) = newest.take() {
                channel.basic_ack(tag, BasicAckOptions { multiple: true }).await?;
                acknowledged_at = now;
            }
        }
    }
    Ok(())
}

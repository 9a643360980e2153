//! The fast path on RocketMQ, and its yardstick: a thread for each queue that pulls, parses and commits.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use weir_test_support::{Broker, DEADLINE, Rocketmq, RocketmqConnection};

use crate::{
    bare_loop::{self, Subscription},
    orders,
    other_brokers::Course,
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const BACKLOG: u64 = 1_000_000;
const QUEUES: u64 = PARTITIONS as u64;
const COMMIT_EVERY_MS: u64 = 100;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let (server, messages) = (weir_services::Rocketmq::start(&[])?, stage.scaled(BACKLOG));
    let broker = &Rocketmq::at(&server.servers());
    let topic = &broker.topic("orders", PARTITIONS);
    broker.send(topic, &mut (0..messages).map(orders::order));
    broker.await_count(topic, messages);
    let course = Course {
        label: "RocketMQ",
        broker,
        servers: broker.servers(),
        topic,
        messages,
        bare_loop: "bare-rocketmq",
        commit_interval_ms: COMMIT_EVERY_MS,
        refill: &|| {},
        consumed: &|group| broker.committed(group, topic, QUEUES),
    };
    course.race(stage)
}

/// Ends by itself a while after the last message, should its parent have died.
pub fn consume(Subscription { servers, topic, group }: &Subscription) -> Result<()> {
    let drain = |queue| {
        let (mut broker, mut offset, mut committed_at) =
            (RocketmqConnection::to_broker_of(servers), 0, Instant::now());
        while broker
            .pull(group, topic, queue, &mut offset, |payload, _| bare_loop::parse(payload).expect("an order"))
        {
            if committed_at.elapsed() >= Duration::from_millis(COMMIT_EVERY_MS) {
                broker.commit(group, topic, queue, offset);
                committed_at = Instant::now();
            }
        }
        broker.commit(group, topic, queue, offset);
    };
    thread::scope(|scope| (0..QUEUES).for_each(|queue| drop(scope.spawn(move || drain(queue)))));
    thread::sleep(DEADLINE);
    Ok(())
}

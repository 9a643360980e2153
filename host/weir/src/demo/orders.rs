//! The demo's orders. They are numbered from 0 in the order sent, so a number is all that a tally needs.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_brokers::Sink;
use weir_core::{Priority, Publish};

pub const TOPIC: &str = "orders";
const CUSTOMERS: u32 = 200;
const POISON_ONE_IN: u32 = 100;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub number: usize,
    /// The record's key.
    pub customer: u32,
    pub cents: i64,
    pub priority: Priority,
}

impl Order {
    pub fn is_poison(&self) -> bool {
        self.cents < 0
    }
}

pub struct Producer {
    sink: Arc<dyn Sink>,
    random: fastrand::Rng,
    produced: usize,
}

impl Producer {
    pub fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink, random: fastrand::Rng::with_seed(1), produced: 0 }
    }

    /// Orders that the broker has acknowledged.
    pub fn produced(&self) -> usize {
        self.produced
    }

    pub async fn produce_until(&mut self, total: usize) -> Result<()> {
        let records = (self.produced..total).map(|number| self.record(number)).collect::<Result<Vec<_>>>()?;
        for answer in self.sink.send(&records).await {
            answer.context("the embedded broker refused an order")?;
            self.produced += 1;
        }
        Ok(())
    }

    fn record(&mut self, number: usize) -> Result<Publish> {
        let sign = if self.random.u32(..POISON_ONE_IN) == 0 { -1 } else { 1 };
        let order = Order {
            number,
            customer: self.random.u32(..CUSTOMERS),
            cents: sign * self.random.i64(100..50_000),
            priority: match self.random.u32(..100) {
                0..10 => Priority::Critical,
                10..15 => Priority::Important,
                15..50 => Priority::Normal,
                _ => Priority::Background,
            },
        };
        Ok(Publish {
            topic: TOPIC.to_owned(),
            key: Some(format!("customer-{}", order.customer).into_bytes().into()),
            payload: Some(serde_json::to_vec(&order)?.into()),
            headers: Vec::new(),
        })
    }
}

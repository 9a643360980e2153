//! The I/O around [`weir_engine::control`]: commands go to the store, and every host follows what is there.
//!
//! The `book` keeps this host's orders in step with the store, and a `reconciler` for each pipeline makes it
//! run what they say. `commands`, `swap` and `purge` serve operators, and `automatic` gives the commands that
//! nobody has to ask for.

mod adviser;
mod automatic;
mod book;
mod broker_health;
mod budget;
pub mod commands;
mod copy;
mod heartbeat;
mod managed;
mod neighbours;
mod pipelines;
pub mod purge;
mod reconciler;
pub mod shadow;
mod status;
pub mod swap;
pub mod watch;

use std::sync::Arc;

use tokio::sync::Notify;
use weir_store::Fleet;

pub(crate) use self::{
    automatic::run as give_automatic_commands, budget::watch as watch_budgets,
    neighbours::watch as watch_for_neighbours,
};
pub use self::{
    book::OrderBook,
    managed::ManagedPipeline,
    pipelines::{Pipelines, Prepared},
    status::StatusBoard,
};
use crate::services::Services;

pub struct Control {
    pub(crate) services: Arc<Services>,
    pub orders: Arc<OrderBook>,
    pub pipelines: Arc<Pipelines>,
    pub status: StatusBoard,
    pub(crate) broker_watch: broker_health::BrokerWatch,
}

impl Control {
    pub(crate) async fn open(services: Arc<Services>) -> Arc<Self> {
        let orders = Arc::new(OrderBook::open(services.clone()).await);
        let has_news = Arc::new(Notify::new());
        let pipelines = Arc::new(Pipelines::new(services.clone(), orders.clone(), has_news.clone()));
        let status = StatusBoard::new(services.clone(), pipelines.clone(), has_news);
        Arc::new(Self {
            services,
            orders,
            pipelines,
            status,
            broker_watch: broker_health::BrokerWatch::default(),
        })
    }

    pub fn fleet(&self) -> &Fleet {
        &self.services.fleet
    }

    /// This host's name in the fleet.
    pub fn host(&self) -> &str {
        &self.services.host
    }
}

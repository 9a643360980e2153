//! Keeps this host's [`Orders`] in step with the store: reads them, and writes the commands that wait.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{debug, info, warn};
use uuid::Uuid;
use weir_api::{ControlError, Intent};
use weir_engine::control::{Command, Configured, Document, Order, Orders, Outcome, Write};
use weir_store::{NewEntry, StoreError, Versioned};

use super::{
    copy::{AllOrders, LocalCopy},
    managed::ManagedPipeline,
};
use crate::services::Services;

const MOST_CONFLICTS: usize = 50;

pub struct OrderBook {
    services: Arc<Services>,
    /// By pipeline. An entry outlives a reload, so the next reconciler hears of a command given to the last.
    known: Mutex<BTreeMap<String, watch::Sender<Known>>>,
    /// Held across each call to the store, so that a slow answer cannot undo a newer one.
    copy: tokio::sync::Mutex<LocalCopy>,
}

#[derive(Clone, Default)]
pub(super) struct Known {
    pub orders: Orders,
    /// Counts the changes of `orders`.
    pub revision: u64,
}

/// A command that the store, or this host alone, has taken.
pub(super) struct Receipt {
    pub key: Uuid,
    pub at: Timestamp,
    pub summary: String,
    pub revision: u64,
    /// The version that holds it, or why the store did not take it.
    pub stored: Result<u64, StoreError>,
}

impl OrderBook {
    pub(super) async fn open(services: Arc<Services>) -> Self {
        let (copy, orders) = LocalCopy::open(&services.data_dir, &services.fleet).await;
        let known = orders
            .into_iter()
            .map(|(name, orders)| (name, watch::Sender::new(Known { orders, revision: 0 })));
        Self { services, known: Mutex::new(known.collect()), copy: copy.into() }
    }

    pub(super) fn watch(&self, pipeline: &str) -> watch::Receiver<Known> {
        self.known.lock().entry(pipeline.to_owned()).or_default().subscribe()
    }

    /// One read serves all the pipelines.
    pub(crate) async fn synchronize(&self, pipelines: &[Arc<ManagedPipeline>]) {
        let mut copy = self.copy.lock().await;
        match self.services.fleet.desired().await {
            Err(error) => debug!(%error, "cannot read the orders"),
            Ok(mut stored) => {
                for pipeline in pipelines {
                    let mut orders = self.learn(pipeline, &mut stored);
                    if orders.has_pending()
                        && self.write(&mut orders, &pipeline.configured(), None).await == Ok(true)
                    {
                        self.adopt(pipeline, orders);
                    }
                }
            }
        }
        self.save(&mut copy).await;
    }

    pub(super) async fn submit(
        &self,
        pipeline: &ManagedPipeline,
        command: Command,
        Intent { by, reason }: Intent,
    ) -> Result<Receipt, ControlError> {
        let (mut copy, config) = (self.copy.lock().await, pipeline.configured());
        let order = Order { key: Uuid::new_v4(), at: Timestamp::now(), by, reason, command };
        for _ in 0..MOST_CONFLICTS {
            let read =
                self.services.fleet.desired().await.map(|mut stored| self.learn(pipeline, &mut stored));
            let mut orders = self.orders_of(pipeline);
            let summary = orders.submit(order.clone(), &config)?;
            let entry = self.entry(pipeline.name(), &order, &summary);
            let written = async { self.write(&mut orders, &config, Some(&entry)).await };
            let stored = match async {
                read?;
                written.await
            }
            .await
            {
                Ok(false) => continue,
                Ok(true) => Ok(orders.desired(&config).map_or(0, |desired| desired.version)),
                Err(error) if order.command.holds_without_store() => Err(error),
                Err(error) => return Err(error.into()),
            };
            let revision = self.adopt(pipeline, orders);
            self.save(&mut copy).await;
            if stored.is_err() {
                // On a full disk this fails too, and the entry is made when the store takes the command.
                self.services.fleet.append(&entry).await.ok();
            }
            return Ok(Receipt { key: order.key, at: order.at, summary, revision, stored });
        }
        Err(ControlError::Unavailable("other commands keep changing this pipeline; try again".to_owned()))
    }

    /// Gives the revision.
    pub(super) async fn run_without_store(&self, pipeline: &ManagedPipeline) -> Result<u64, ControlError> {
        let mut copy = self.copy.lock().await;
        let mut orders = self.orders_of(pipeline);
        orders.run_without_store()?;
        let revision = self.adopt(pipeline, orders);
        self.save(&mut copy).await;
        Ok(revision)
    }

    /// Keeps the plugins that any pipeline's swaps name, on this host too.
    pub(crate) async fn prune_store(&self, pipelines: &[Arc<ManagedPipeline>]) -> anyhow::Result<()> {
        let mut swaps = Vec::new();
        for stored in self.services.fleet.desired().await?.into_values() {
            // A state that this host cannot read may name any plugin.
            swaps.extend(document(stored).read()?.swaps);
        }
        swaps.extend(pipelines.iter().flat_map(|pipeline| pipeline.in_force.borrow().desired.swaps.clone()));
        let interpreters = self.services.library.interpreters.iter().flat_map(|it| it.stored_names());
        let in_use = Vec::from_iter(swaps.into_iter().map(|swap| swap.plugin.digest).chain(interpreters));
        Ok(self.services.fleet.prune(&in_use).await?)
    }

    fn learn(&self, pipeline: &ManagedPipeline, stored: &mut BTreeMap<String, Versioned>) -> Orders {
        let mut orders = self.orders_of(pipeline);
        orders.learn(stored.remove(pipeline.name()).map(document).unwrap_or_default());
        self.adopt(pipeline, orders.clone());
        orders
    }

    fn orders_of(&self, pipeline: &ManagedPipeline) -> Orders {
        self.watch(pipeline.name()).borrow().orders.clone()
    }

    /// Gives the revision.
    fn adopt(&self, pipeline: &ManagedPipeline, orders: Orders) -> u64 {
        let mut all = self.known.lock();
        let known = all.entry(pipeline.name().to_owned()).or_default();
        if known.borrow().orders != orders {
            known.send_modify(|known| *known = Known { orders, revision: known.revision + 1 });
        }
        known.borrow().revision
    }

    /// False if another host was first. `entry` is that of a command which has not waited.
    async fn write(
        &self,
        orders: &mut Orders,
        config: &Configured,
        entry: Option<&NewEntry>,
    ) -> Result<bool, StoreError> {
        let Some(write) = orders.next_write(config) else { return Ok(false) };
        let Write { document: Document { version, json }, outcomes } = write.clone();
        if !self.services.fleet.replace_desired(&config.name, &Versioned { version, json }, entry).await? {
            return Ok(false);
        }
        orders.written(&write);
        for outcome in outcomes.iter().filter(|it| entry.is_none_or(|entry| entry.key != it.order.key)) {
            self.note_late_arrival(&config.name, outcome).await;
        }
        Ok(true)
    }

    async fn note_late_arrival(&self, pipeline: &str, Outcome { order, summary, overtaken }: &Outcome) {
        let followed = match overtaken {
            None => "given while the store was out of reach, and stored for the whole fleet when it was back"
                .to_owned(),
            Some(why) => format!("given while the store was out of reach, and no longer in force: {why}"),
        };
        info!(pipeline, what = summary, by = order.by, "{followed}");
        let fleet = &self.services.fleet;
        let noted = async {
            fleet.append(&self.entry(pipeline, order, summary)).await?;
            fleet.follow_up(order.key, &followed).await
        };
        if let Err(error) = noted.await {
            warn!(pipeline, %error, "the journal lacks this command");
        }
    }

    async fn save(&self, copy: &mut LocalCopy) {
        let copied =
            |(name, known): (&String, &watch::Sender<Known>)| (name.clone(), known.borrow().orders.clone());
        let mut orders = AllOrders::from_iter(self.known.lock().iter().map(copied));
        // A store in `data_dir` needs no copy, and one of it would pass for the copy of a later fleet's store.
        orders.retain(|_, orders| self.services.fleet.is_shared() || orders.has_pending());
        copy.save(&orders).await;
    }

    fn entry(&self, pipeline: &str, order: &Order, summary: &str) -> NewEntry {
        NewEntry {
            key: order.key,
            at: order.at,
            pipeline: pipeline.to_owned(),
            host: self.services.host.clone(),
            by: order.by.clone(),
            action: order.command.action().to_owned(),
            detail: summary.to_owned(),
            reason: order.reason.clone(),
        }
    }
}

fn document(Versioned { version, json }: Versioned) -> Document {
    Document { version, json }
}

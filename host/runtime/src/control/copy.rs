//! This host's orders in its `data_dir`, by which it goes when it starts while the store is down.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tracing::warn;
use uuid::Uuid;
use weir_engine::control::{Command, Document, Order, Orders};
use weir_store::{Fleet, OldCopy};

use crate::{files, pipeline::AUTOMATIC};

/// By pipeline.
pub type AllOrders = BTreeMap<String, Orders>;

pub struct LocalCopy {
    path: PathBuf,
    saved: AllOrders,
    is_failing: bool,
}

impl LocalCopy {
    /// Without a file that it can read, the host knows nothing and waits for the store.
    pub async fn open(data_dir: &Path, fleet: &Fleet) -> (Self, AllOrders) {
        let path = data_dir.join(files::data_dir::ORDERS);
        let read = fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<AllOrders>(&json)?));
        let mut copy = Self { path, saved: AllOrders::new(), is_failing: false };
        match read {
            Ok(saved) => copy.saved = saved,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let old = fleet.old_copies().await.unwrap_or_default();
                let orders = old.into_iter().map(migrate).collect();
                copy.save(&orders).await;
                if !copy.is_failing {
                    fleet.forget_old_copies().await.ok();
                }
                return (copy, orders);
            }
            Err(error) => {
                warn!(path = %copy.path.display(), %error, "cannot read this host's copy of its orders")
            }
        }
        let orders = copy.saved.clone();
        (copy, orders)
    }

    /// A full disk keeps no order from taking effect, and the next call tries again.
    pub async fn save(&mut self, orders: &AllOrders) {
        if *orders == self.saved {
            return;
        }
        let (path, json) = (self.path.clone(), serde_json::to_vec(orders).unwrap_or_default());
        let written = spawn_blocking(move || files::replace(&path, &json, files::PRIVATE)).await;
        let Err(error) = written.map_err(io::Error::other).flatten() else {
            (self.saved, self.is_failing) = (orders.clone(), false);
            return;
        };
        if !std::mem::replace(&mut self.is_failing, true) {
            warn!(path = %self.path.display(), %error, "cannot keep a copy of this host's orders");
        }
        // After a restart it is better to wait for the store than to go by old orders.
        if !self.saved.values().any(Orders::has_pending) && fs::remove_file(&self.path).is_ok() {
            self.saved.clear();
        }
    }
}

fn migrate(OldCopy { pipeline, state, is_changed }: OldCopy) -> (String, Orders) {
    let document = Document { version: state.version, json: state.json };
    let restore = is_changed.then(|| Order {
        key: Uuid::new_v4(),
        at: Timestamp::now(),
        by: AUTOMATIC.to_owned(),
        reason: Some("an upgrade found it in data_dir".to_owned()),
        command: Command::Restore(document.clone()),
    });
    (pipeline, Orders::migrated(document, restore))
}

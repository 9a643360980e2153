//! How far back a group's ids are complete, whichever database holds them.

use jiff::Timestamp;

use crate::{Kv, Store, StoreError};

/// The horizons are kv entries by group, under a name that no pipeline can have.
const NAMESPACE: &str = "weir ids";

/// The time before which ids may have expired. It never moves back.
pub struct Horizon {
    kv: Kv,
    group: String,
}

impl Store {
    pub fn horizon(&self, group: &str) -> Horizon {
        Horizon { kv: Kv::new(self.backend.clone(), NAMESPACE), group: group.to_owned() }
    }
}

impl Horizon {
    /// `None` if it was never set.
    pub async fn get(&self) -> Result<Option<Timestamp>, StoreError> {
        let stored = self.kv.get(&self.group).await?;
        Ok(stored.and_then(|text| str::from_utf8(&text).ok()?.parse().ok()))
    }

    /// Call it before ids expire. Of hosts that race one may undo another's step, until that one's next.
    pub async fn advance(&self, to: Timestamp) -> Result<(), StoreError> {
        if self.get().await? < Some(to) {
            self.kv.set(&self.group, to.to_string().as_bytes(), None).await?;
        }
        Ok(())
    }
}

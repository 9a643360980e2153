//! The `kv` import. The store sets the limits and the deadlines.

use std::time::Duration;

use weir_store::{Kv, StoreError};

use crate::{
    bindings::weir::worker::kv::{Error, Host},
    state::State,
};

impl Host for State {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, Error> {
        granted(self)?.get(&key).await.map_err(for_guest)
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: Option<u64>) -> Result<(), Error> {
        granted(self)?.set(&key, &value, ttl_ms.map(Duration::from_millis)).await.map_err(for_guest)
    }

    async fn delete(&mut self, key: String) -> Result<(), Error> {
        granted(self)?.delete(&key).await.map_err(for_guest)
    }
}

fn granted(state: &State) -> Result<&Kv, Error> {
    let kv = state.grants.kv.as_ref();
    let kv = kv.ok_or_else(|| Error::Denied("the pipeline does not set allow.kv".into()))?;
    state.allowance.spend().map_err(Error::Limit)?;
    Ok(kv)
}

fn for_guest(error: StoreError) -> Error {
    match error {
        StoreError::TooLarge { .. } | StoreError::KvFull { .. } => Error::Limit(error.to_string()),
        _ => Error::Unavailable(error.to_string()),
    }
}

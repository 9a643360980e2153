//! The `kv` import. The store sets the limits and the deadlines.

use std::time::Duration;

use weir_store::{Kv, StoreError};

use crate::{
    bindings::weir::worker::kv::{Error, Host},
    capabilities::answers::Failure,
    state::State,
};

impl Host for State {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, Error> {
        let result = self.answers.await_store(granted(self)?.get(&key)).await;
        result.map_err(|error| noted(self, for_guest(error)))
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: Option<u64>) -> Result<(), Error> {
        let result = self
            .answers
            .await_store(granted(self)?.set(&key, &value, ttl_ms.map(Duration::from_millis)))
            .await;
        result.map_err(|error| noted(self, for_guest(error)))
    }

    async fn delete(&mut self, key: String) -> Result<(), Error> {
        let result = self.answers.await_store(granted(self)?.delete(&key)).await;
        result.map_err(|error| noted(self, for_guest(error)))
    }
}

fn granted(state: &State) -> Result<&Kv, Error> {
    let kv = state.grants.kv.as_ref();
    let kv = kv.ok_or_else(|| noted(state, Error::Denied("the pipeline does not set allow.kv".into())))?;
    state.allowance.spend().map_err(Error::Limit)?;
    Ok(kv)
}

/// Only failures are noted: a success here says nothing of the downstream.
fn noted(state: &State, error: Error) -> Error {
    let failure = match &error {
        Error::Denied(text) => Failure::new("kv denied", text, true),
        Error::Unavailable(text) => Failure::new("kv unavailable", text, true).temporary_if(true),
        Error::Limit(text) => Failure::new("kv limit", text, false),
    };
    state.answers.note(None, Some(failure));
    error
}

fn for_guest(error: StoreError) -> Error {
    match error {
        StoreError::TooLarge { .. } | StoreError::KvFull { .. } => Error::Limit(error.to_string()),
        _ => Error::Unavailable(error.to_string()),
    }
}

//! The `kv` import. The store sets the limits and the deadlines.

use std::time::Duration;

use futures_util::TryFutureExt;
use weir_core::{Effect, EffectKind};
use weir_store::{Kv, StoreError};

use crate::{
    bindings::weir::worker::kv::{Error, Host},
    calls::Io,
    capabilities::answers::Failure,
    capabilities::tape::Answered,
    state::State,
};

impl Host for State {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, Error> {
        self.io().get(&key).await
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: Option<u64>) -> Result<(), Error> {
        self.io().set(&key, &value, ttl_ms).await
    }

    async fn delete(&mut self, key: String) -> Result<(), Error> {
        self.io().delete(&key).await
    }
}

impl Io {
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.pass(("kv get", key, None), self.granted_kv()?.get(key)).await
    }

    pub async fn set(&self, key: &str, value: &[u8], ttl_ms: Option<u64>) -> Result<(), Error> {
        let setting = self.granted_kv()?.set(key, value, ttl_ms.map(Duration::from_millis));
        self.pass(("kv set", key, Some(value)), setting.map_ok(|()| None)).await.map(drop)
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.pass(("kv delete", key, None), self.granted_kv()?.delete(key).map_ok(|()| None)).await.map(drop)
    }

    fn granted_kv(&self) -> Result<&Kv, Error> {
        let kv = self.grants.kv.as_ref();
        let kv = kv.ok_or_else(|| self.noted(Error::Denied("the pipeline does not set allow.kv".into())))?;
        self.caller.allowance.spend().map_err(Error::Limit)?;
        Ok(kv)
    }

    async fn pass(
        &self,
        (target, key, value): (&str, &str, Option<&[u8]>),
        operation: impl Future<Output = Result<Option<Vec<u8>>, StoreError>>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let Some(tape) = &self.caller.tape else { return self.await_store(operation).await };
        let (target, key, body) = (target.to_owned(), Some(key.into()), value.map(<[u8]>::to_vec));
        let effect = Effect { kind: EffectKind::Kv, target, key, headers: Vec::new(), body };
        match Box::pin(tape.pass(effect, async { Answered::Kv(self.await_store(operation).await) })).await {
            Answered::Kv(result) => result,
            other => Err(Error::Unavailable(other.excuse())),
        }
    }

    async fn await_store<T>(
        &self,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, Error> {
        let _turn = self.caller.flights.request_turn().await.map_err(Error::Unavailable)?;
        self.caller.answers.await_store(operation).await.map_err(|error| self.noted(for_guest(error)))
    }

    /// Only failures are noted: a success here says nothing of the downstream.
    fn noted(&self, error: Error) -> Error {
        let failure = match &error {
            Error::Denied(text) => Failure::new("kv denied", text, true),
            Error::Unavailable(text) => Failure::new("kv unavailable", text, true).temporary_if(true),
            Error::Limit(text) => Failure::new("kv limit", text, false),
        };
        self.caller.answers.note(None, Some(failure));
        error
    }
}

fn for_guest(error: StoreError) -> Error {
    match error {
        StoreError::TooLarge { .. } | StoreError::KvFull { .. } => Error::Limit(error.to_string()),
        _ => Error::Unavailable(error.to_string()),
    }
}

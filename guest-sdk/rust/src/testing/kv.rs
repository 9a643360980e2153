//! A fake `kv`, in memory. A test fills and reads it through [`kv`](crate::kv), as the plugin does.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use super::clock::slept;
use crate::kv::Error;

struct Entry {
    value: Vec<u8>,
    expiry: Duration,
}

thread_local! {
    static ENTRIES: RefCell<HashMap<String, Entry>> = RefCell::default();
    static FAILURE: RefCell<Option<Error>> = RefCell::default();
}

/// Every call fails like this from now on, or with `None` works again.
pub fn fail_with(error: impl Into<Option<Error>>) {
    FAILURE.set(error.into());
}

pub(crate) fn get(key: &str) -> Result<Option<Vec<u8>>, Error> {
    reach(|entries| entries.get(key).filter(|entry| slept() < entry.expiry).map(|entry| entry.value.clone()))
}

pub(crate) fn set(key: &str, value: &[u8], ttl_ms: Option<u64>) -> Result<(), Error> {
    let expiry = slept().saturating_add(ttl_ms.map_or(Duration::MAX, Duration::from_millis));
    reach(|entries| _ = entries.insert(key.into(), Entry { value: value.into(), expiry }))
}

pub(crate) fn delete(key: &str) -> Result<(), Error> {
    reach(|entries| _ = entries.remove(key))
}

fn reach<T>(work: impl FnOnce(&mut HashMap<String, Entry>) -> T) -> Result<T, Error> {
    FAILURE.with_borrow(Option::clone).map_or_else(|| Ok(ENTRIES.with_borrow_mut(work)), Err)
}

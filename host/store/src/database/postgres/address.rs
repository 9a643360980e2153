//! The store's URL, which all its pools share, so that they follow a new one together.

use std::sync::Arc;

use parking_lot::Mutex;

use super::connect::PostgresConnector;
use crate::StoreError;

#[derive(Clone)]
pub(crate) struct Address(Arc<Mutex<Parsed>>);

struct Parsed {
    url: String,
    connector: PostgresConnector,
}

impl Parsed {
    fn new(url: &str) -> Result<Self, StoreError> {
        // Each pool sets a limit of its own.
        Ok(Self { url: url.to_owned(), connector: PostgresConnector::new(url, 0)? })
    }
}

impl Address {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(Mutex::new(Parsed::new(url)?))))
    }

    pub fn renew(&self, url: &str) -> Result<(), StoreError> {
        if self.0.lock().url != url {
            *self.0.lock() = Parsed::new(url)?;
        }
        Ok(())
    }

    pub fn connector(&self, max_reply_bytes: usize) -> PostgresConnector {
        self.0.lock().connector.with_limit(max_reply_bytes)
    }
}

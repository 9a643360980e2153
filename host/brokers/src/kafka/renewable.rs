//! A client that is made on first use, and again after a fault that librdkafka would go on remembering:
//! a topic that was missing, a fatal error, or brokers that are no longer at their old addresses.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::native::Client;
use crate::BrokerError;

const MIN_LIFE: Duration = Duration::from_secs(1);

type Made = Result<Arc<Client>, BrokerError>;

pub struct Renewable {
    make: Box<dyn Fn() -> Made + Send + Sync>,
    current: Mutex<Option<(Instant, Arc<Client>)>>,
}

impl Renewable {
    pub fn new(make: impl Fn() -> Made + Send + Sync + 'static) -> Self {
        Self { make: Box::new(make), current: Mutex::default() }
    }

    pub fn get(&self) -> Made {
        let mut current = self.current.lock();
        let (_, client) = match &mut *current {
            Some(current) => current,
            none => none.insert((Instant::now(), (self.make)()?)),
        };
        Ok(client.clone())
    }

    /// Calls under way keep the old client until they are answered.
    pub fn retire(&self, client: &Arc<Client>) {
        self.current
            .lock()
            .take_if(|(born, current)| Arc::ptr_eq(current, client) && born.elapsed() > MIN_LIFE);
    }
}

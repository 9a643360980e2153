//! How far back a pipeline knows which messages were done.

use jiff::Timestamp;
use weir_api::ControlError;

use super::Control;
use crate::pipeline::keep;

impl Control {
    /// Ids from before this may have expired. `None` if the pipeline keeps no ids.
    pub async fn ids_kept_since(&self, pipeline: &str) -> Result<Option<Timestamp>, ControlError> {
        let config = self.follower(pipeline)?.config.clone();
        if config.idempotency.is_none() {
            return Ok(None);
        }
        let horizon = self.services.store.horizon(&config.group).get().await.map_err(|error| {
            ControlError::Unavailable(format!("cannot tell how far back the ids reach: {error}"))
        })?;
        Ok(Some(horizon.unwrap_or_else(|| keep::assumed_horizon(&config))))
    }
}

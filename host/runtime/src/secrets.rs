//! Follows secrets whose files change, while everything goes on running.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tracing::{info, warn};
use weir_config::{Config, ConfigError};

use crate::control::Control;

pub const LOOK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SecretWatch {
    /// So that the log tells of it once.
    problem: Option<String>,
}

impl SecretWatch {
    /// Brings `config` and all that was made from it up to date. What cannot be used leaves the old secret in force.
    pub async fn look(&mut self, config: &mut Config, control: &Control) {
        if !config.has_secret_files() {
            return;
        }
        let known = config.clone();
        let renewed = match spawn_blocking(move || known.with_changed_secrets()).await.ok().flatten() {
            Some(Ok(new)) => renew(&new, control).map(|()| Some(new)),
            Some(Err(error)) => Err(error),
            None => Ok(None),
        };
        let problem = renewed.as_ref().err().map(ToString::to_string);
        if let Some(cause) = problem.as_ref().filter(|_| problem != self.problem) {
            warn!(cause, "a secret's file has changed and cannot be used, so the old secret stays");
        }
        self.problem = problem;
        if let Ok(Some(new)) = renewed {
            info!("a secret's file has changed, and the new secret is in use");
            *config = new;
        }
    }
}

/// Changes nothing that has these secrets already.
pub fn renew(config: &Config, control: &Control) -> Result<(), ConfigError> {
    if let Some((registry, settings)) =
        control.services.registry.as_ref().zip(config.schema_registry.as_ref())
    {
        registry.renew(settings).map_err(|error| ConfigError::at("schema_registry", error))?;
    }
    for pipeline in control.pipelines.all() {
        config.pipelines.get(pipeline.name()).map_or(Ok(()), |new| pipeline.renew(new))?;
    }
    Ok(())
}

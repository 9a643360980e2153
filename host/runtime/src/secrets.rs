//! Follows secrets whose files change, while everything goes on running.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tracing::{info, warn};
use weir_config::{Config, ConfigError};

use crate::{admin::Admin, control::Control, services::Services};

pub const LOOK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SecretWatch {
    /// So that the log tells of it once.
    problem: Option<String>,
    /// Of a reload that changed only the tokens, since the rest of it was refused.
    pub tokens: Option<Config>,
}

impl SecretWatch {
    /// Brings `config` and all that was made from it up to date. What cannot be used leaves the old secret in force.
    pub async fn look(&mut self, config: &mut Config, control: &Control, admin: &Admin) {
        if let Some(known) = self.tokens.clone().filter(Config::has_secret_files)
            && let Ok(Some(Ok(new))) = spawn_blocking(move || known.with_changed_secrets()).await
            && admin.renew(&new).is_ok()
        {
            self.tokens = Some(new);
        }
        if !config.has_secret_files() {
            return;
        }
        let admin = self.tokens.is_none().then_some(admin);
        let known = config.clone();
        let changed = spawn_blocking(move || known.with_changed_secrets()).await.ok().flatten().transpose();
        // Even without a change: a pipeline may have started late, or a change that was taken in part may be undone.
        let renewed =
            changed.and_then(|new| renew(new.as_ref().unwrap_or(config), control, admin).map(|()| new));
        let problem = renewed.as_ref().err().map(ToString::to_string);
        if let Some(cause) = problem.as_ref().filter(|_| problem != self.problem) {
            warn!(cause, "a secret's file has changed and cannot be used, so the old secret stays");
        }
        self.problem = problem;
        if let Ok(Some(new)) = renewed {
            info!(
                "a secret's file has changed and was read again; connections that are open keep their login"
            );
            *config = new;
        }
    }
}

/// Changes nothing that has these secrets already. A part that refuses its secret does not hold up the others.
fn renew(config: &Config, control: &Control, admin: Option<&Admin>) -> Result<(), ConfigError> {
    let Services { broker, store, registry, webhook, prometheus_url, .. } = &*control.services;
    let mut results = vec![
        admin.map_or(Ok(()), |admin| admin.renew(config)),
        broker.renew(&config.broker_settings()).map_err(|error| ConfigError::at("broker", error)),
        store.renew(&config.store_location()).map_err(|error| ConfigError::at("store.url", error)),
    ];
    if let Some((registry, settings)) = registry.as_ref().zip(config.schema_registry.as_ref()) {
        results.push(registry.renew(settings).map_err(|error| ConfigError::at("schema_registry", error)));
    }
    if let Some((webhook, alerts)) = webhook.as_ref().zip(config.alerts.as_ref()) {
        results.push(webhook.renew(alerts).map_err(|error| ConfigError::at("alerts", error)));
    }
    if let Some((url, new)) = prometheus_url.as_ref().zip(config.prometheus_url.clone()) {
        url.send_replace(new);
    }
    for pipeline in control.pipelines.all() {
        results.extend(config.pipelines.get(pipeline.name()).map(|new| pipeline.renew(new)));
    }
    results.into_iter().collect()
}

//! Loads a pipeline's plugins with what it grants them.

use std::{io::Read, path::Path, sync::Arc};

use weir_sandbox::{Database, Grants, Handler, Http, MAX_PLUGIN_BYTES, PluginOptions, Sandbox};
use weir_store::Store;

use crate::config::{self, ConfigError};

pub struct Plugins {
    pub handler: Handler,
    pub database: Option<Arc<Database>>,
}

impl Plugins {
    pub async fn load(
        sandbox: &Sandbox,
        store: &Store,
        config: &config::Pipeline,
    ) -> Result<Self, ConfigError> {
        let grants = grants(store, config)?;
        let database = grants.sql.clone();
        let options = PluginOptions {
            pipeline: config.name.as_str().into(),
            settings: config.settings.clone(),
            timeout: config.timeout,
            memory_bytes: config.memory,
            max_instances: config.concurrency,
            grants,
        };
        let load = async {
            let compiled = sandbox.compile(read_plugin(&config.handler)?).await?;
            anyhow::Ok(Handler::load(sandbox, &compiled, options).await?)
        };
        let handler = load.await.map_err(|error| {
            ConfigError::at(config.key("handler"), format!("{}: {error:#}", config.handler.display()))
        })?;
        Ok(Self { handler, database })
    }
}

/// Reads no more than it takes for the sandbox to refuse a file that is too large.
pub fn read_plugin(path: &Path) -> std::io::Result<Arc<[u8]>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_PLUGIN_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn grants(store: &Store, config: &config::Pipeline) -> Result<Grants, ConfigError> {
    let allow = &config.allow;
    let http = (!allow.http.is_empty()).then(|| Http::new(allow.http.clone(), allow.max_response));
    // A transaction may be silent for a whole call, and then while what it publishes is acknowledged.
    let idle_limit = config.timeout + std::time::Duration::from_secs(30);
    let sql = allow.sql.clone().map(|grant| Database::new(grant).map(|sql| sql.with_idle_limit(idle_limit)));
    Ok(Grants {
        http: http
            .transpose()
            .map_err(|error| ConfigError::at(config.key("allow.http"), error))?
            .map(Arc::new),
        sql: sql.transpose().map_err(|error| ConfigError::at(config.key("allow.sql"), error))?.map(Arc::new),
        kv: allow.kv.then(|| store.kv(&config.name)),
        publish: allow.publish.clone(),
    })
}

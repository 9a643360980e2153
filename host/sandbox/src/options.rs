//! What a pipeline gives its plugin. Nothing here is `Debug`: settings and grants hold secrets.

use std::{sync::Arc, time::Duration};

use weir_sql::Database;
use weir_store::Kv;

use crate::{Http, Tape};

#[derive(Clone)]
pub struct PluginOptions {
    pub pipeline: Arc<str>,
    pub settings: serde_json::Value,
    /// For one call, and for starting one instance.
    pub timeout: Duration,
    /// For each instance.
    pub memory_bytes: usize,
    /// Further calls wait for room in one of these.
    pub max_instances: usize,
    pub grants: Grants,
}

/// All that a handler may reach. The default is nothing.
#[derive(Clone, Default)]
pub struct Grants {
    pub http: Option<Arc<Http>>,
    pub publish: Vec<String>,
    pub sql: Option<Arc<Database>>,
    pub kv: Option<Kv>,
    /// Takes all that passes no tape of its call's own, such as what `init` asks.
    pub tape: Option<Arc<Tape>>,
}

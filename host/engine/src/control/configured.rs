//! What one host's file says of a pipeline, as far as commands depend on it.

use super::plugin::Plugins;
use crate::Steering;

#[derive(Clone, Debug)]
pub struct Configured {
    pub name: String,
    /// What the engine is told while nothing is overridden.
    pub steering: Steering,
    pub plugins: Plugins,
    pub deferred_return_is_manual: bool,
    pub has_retry_topics: bool,
    pub has_backlog_thresholds: bool,
    /// Why a finished message cannot be read again, if the broker keeps no log.
    pub lacks_log: Option<String>,
}

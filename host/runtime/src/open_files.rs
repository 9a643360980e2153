//! Keeps calls from using up the process's files, which the store, the broker and the admin API need too.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use weir_config::{Config, Pipeline};

/// For all but the plugins' connections.
const RESERVED: usize = 384;

/// The usual soft limit of 1,024 is for programs that use `select`.
pub fn raise_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

/// A call that waits on HTTP holds a connection. The degraded handler has calls of its own.
pub fn most_calls(config: &Config, pipeline: &Pipeline) -> usize {
    let handlers = |it: &Pipeline| {
        usize::from(!it.allow.http.is_empty()) * (1 + usize::from(it.degraded_handler.is_some()))
    };
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    match limit.filter(|_| handlers(pipeline) > 0) {
        Some(limit) => (limit.saturating_sub(RESERVED.min(limit / 2))
            / config.pipelines.values().map(handlers).sum::<usize>())
        .max(1),
        None => usize::MAX,
    }
}

//! The plugins that a pipeline runs at one moment. A call ends on the one that it began on.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use weir_engine::Route;
use weir_sandbox::{Handler, Policy};

#[derive(Clone)]
pub struct PluginSet {
    pub handler: Arc<Loaded<Handler>>,
    pub degraded: Option<Arc<Loaded<Handler>>>,
    pub canary: Option<Arc<Loaded<Handler>>>,
    pub policy: Option<Arc<Loaded<Policy>>>,
}

impl PluginSet {
    pub fn on(&self, route: Route) -> &Arc<Loaded<Handler>> {
        let other = match route {
            Route::Handler => None,
            Route::Degraded => self.degraded.as_ref(),
            Route::Canary => self.canary.as_ref(),
        };
        other.unwrap_or(&self.handler)
    }
}

pub struct Loaded<Plugin: Send + Sync + 'static> {
    /// Taken only on drop.
    plugin: Option<Plugin>,
    has_run: AtomicBool,
}

impl<Plugin: Send + Sync> Loaded<Plugin> {
    pub fn new(plugin: Plugin) -> Arc<Self> {
        Arc::new(Self { plugin: Some(plugin), has_run: AtomicBool::new(false) })
    }

    pub fn has_run(&self) -> bool {
        self.has_run.load(Ordering::Relaxed)
    }

    pub fn note_run(&self) {
        // A write at each call would take the cache line from the other cores.
        if !self.has_run() {
            self.has_run.store(true, Ordering::Relaxed);
        }
    }
}

impl<Plugin: Send + Sync> Deref for Loaded<Plugin> {
    type Target = Plugin;

    fn deref(&self) -> &Plugin {
        self.plugin.as_ref().expect("present until dropped")
    }
}

/// Unmapping a pool of instances takes long enough to show as a pause, so it happens off to the side.
impl<Plugin: Send + Sync> Drop for Loaded<Plugin> {
    fn drop(&mut self) {
        let plugin = self.plugin.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(plugin));
        }
    }
}

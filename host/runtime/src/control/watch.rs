//! `weir run --watch`: a plugin whose file has changed becomes the configured one, on this host.
//!
//! That is what a restart would do, so no order is stored. Files are polled by name, which also sees
//! a rename into place, a changed link and a mounted folder.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use tracing::{info, warn};
use weir_api::Intent;
use weir_config::plugin::Source;
use weir_engine::control::Role;

use super::{
    Control, commands,
    managed::{InForce, ManagedPipeline},
};
use crate::plugins::{loggable, sources};

/// A file is read once it has stayed the same for this long.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const SWITCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Inode, length and time of change. `None` while there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;

struct Sighting {
    /// A reload makes another, whose files are read again.
    managed: Weak<ManagedPipeline>,
    stamp: Stamp,
    was_read: bool,
}

/// Runs until it is dropped.
pub async fn watch_files(control: Arc<Control>) {
    let mut sightings = BTreeMap::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let mut before = std::mem::take(&mut sightings);
        for managed in control.pipelines.all() {
            for (role, source) in sources(&managed.config) {
                let Some(path) = source.place.path() else { continue };
                let key = (managed.config.name.clone(), role);
                let mut now =
                    Sighting { managed: Arc::downgrade(&managed), stamp: stamp(path), was_read: false };
                let is_same = |old: &Sighting| old.managed.ptr_eq(&now.managed) && old.stamp == now.stamp;
                if let Some(old) = before.remove(&key).filter(is_same) {
                    if !old.was_read {
                        follow_file(&control, &managed, role, source).await;
                    }
                    now.was_read = true;
                }
                sightings.insert(key, now);
            }
        }
    }
}

async fn follow_file(control: &Control, managed: &ManagedPipeline, role: Role, source: &Source) {
    let pipeline = &managed.config.name;
    // Held to the end, so that the pipeline switches to the very instance that was tried.
    let (plugin, _candidate) = match managed.loader.reconfigure(role, source).await {
        Ok(Some(plugin)) => plugin,
        Ok(None) => return,
        Err(error) => {
            let (file, cause) = (&source.place, loggable(&error));
            return warn!(pipeline, %file, cause, "the changed file is refused, and nothing has changed");
        }
    };
    let mut in_force = managed.in_force.subscribe();
    managed.reconcile();
    let runs_it =
        |it: &InForce| it.plan.roles.get(&role).is_some_and(|it| it.plugin == plugin || it.swap.is_some());
    tokio::time::timeout(SWITCH_TIMEOUT, in_force.wait_for(runs_it)).await.ok();

    let detail = format!("{} is {}", role.key(), plugin.label());
    info!(pipeline, what = detail, "swapped, since its file changed");
    let intent = Intent { by: "--watch".to_owned(), reason: Some("its file changed".to_owned()) };
    if let Err(error) = commands::note(control, pipeline, "swap", detail, intent).await {
        warn!(pipeline, %error, "the journal lacks this swap");
    }
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

//! One look at the host and its groups, which all the instruments of a collection share.

use std::{
    cmp::Reverse,
    sync::{Arc, OnceLock, Weak, mpsc},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use weir_api::Examination;
use weir_engine::monitor::PartitionFigures;
use weir_sandbox::{Meters, PluginMetrics};

use super::readings::PipelineReading;
use crate::{
    alerts::Deliveries,
    control::{Control, ManagedPipeline},
    insight::doctor,
};

/// Of a host that has more, those that lag most get series.
pub const PARTITIONS: usize = 2000;
const FRESH_FOR: Duration = Duration::from_secs(1);
/// Past this the groups' series are left out, and the host's own still go.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Snapshot {
    pub groups: Vec<Examination>,
    pub pipelines: Vec<PipelineReading>,
    pub plugins: Vec<(String, Arc<PluginMetrics>)>,
    pub partitions: Vec<(String, PartitionFigures)>,
    /// `None` once the host is gone.
    pub store_is_up: Option<bool>,
    pub alerts: Option<Deliveries>,
}

pub struct Source {
    pub plugins: Arc<Meters>,
    runtime: Handle,
    control: OnceLock<Weak<Control>>,
    /// They can be read after they have drained, too.
    draining: OnceLock<Vec<Arc<ManagedPipeline>>>,
    latest: Mutex<Option<(Instant, Arc<Snapshot>)>>,
}

impl Source {
    pub fn new(plugins: Meters) -> Self {
        Self {
            plugins: Arc::new(plugins),
            runtime: Handle::current(),
            control: OnceLock::new(),
            draining: OnceLock::new(),
            latest: Mutex::default(),
        }
    }

    pub fn attach(&self, control: &Arc<Control>) {
        self.control.get_or_init(|| Arc::downgrade(control));
    }

    pub fn begin_drain(&self) {
        if let Some(control) = self.control() {
            self.draining.get_or_init(|| control.pipelines.all());
        }
    }

    /// Makes the next snapshot a new one. Blocks, as `snapshot` does.
    pub fn forget(&self) {
        self.latest.lock().take();
    }

    /// Blocks, so it must not run on a worker of the runtime.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let mut latest = self.latest.lock();
        if let Some((_, snapshot)) = latest.as_ref().filter(|(made, _)| made.elapsed() < FRESH_FOR) {
            return snapshot.clone();
        }
        let snapshot = Arc::new(self.control().map(|control| self.look(&control)).unwrap_or_default());
        latest.insert((Instant::now(), snapshot)).1.clone()
    }

    fn control(&self) -> Option<Arc<Control>> {
        self.control.get()?.upgrade()
    }

    fn look(&self, control: &Arc<Control>) -> Snapshot {
        let draining = self.draining.get();
        // A host that is leaving no longer speaks for its groups or its partitions.
        let groups = if draining.is_some() { Vec::new() } else { self.groups(control.clone()) };
        let pipelines = draining.cloned().unwrap_or_else(|| control.pipelines.all());
        let pipelines =
            Vec::from_iter(pipelines.iter().map(|pipeline| PipelineReading::of(pipeline, control)));
        let mut partitions = Vec::new();
        for PipelineReading { status, report, .. } in pipelines.iter().filter(|_| draining.is_none()) {
            partitions.extend(report.figures.partitions.iter().map(|it| (status.name.clone(), it.clone())));
        }
        partitions.sort_by_key(|(_, partition)| Reverse(partition.flow.lag));
        partitions.truncate(PARTITIONS);
        let names = pipelines.iter().map(|pipeline| &pipeline.status.name);
        Snapshot {
            groups,
            plugins: names.map(|name| (name.clone(), self.plugins.of(name))).collect(),
            pipelines,
            partitions,
            store_is_up: Some(control.fleet().problem().is_none()),
            alerts: control.services.webhook.as_ref().map(|webhook| webhook.deliveries()),
        }
    }

    fn groups(&self, control: Arc<Control>) -> Vec<Examination> {
        let (answer, groups) = mpsc::sync_channel(1);
        let asking =
            self.runtime.spawn(async move { answer.send(doctor::examine_heartbeats(&control).await).ok() });
        let groups = groups.recv_timeout(STORE_TIMEOUT).unwrap_or_default();
        asking.abort();
        groups
    }
}

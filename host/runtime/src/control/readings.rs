//! What the metrics read of this host. It is all published already, so no driver is disturbed.

use std::sync::Arc;

use weir_api::PipelineStatus;

use super::{Control, follower::Follower};
use crate::{alerts::Deliveries, pipeline::Report};

/// The pipelines of one moment. They can be read after they have drained, too.
#[derive(Clone)]
pub struct Pipelines(Vec<Arc<Follower>>);

pub struct PipelineReading {
    pub status: PipelineStatus,
    pub report: Report,
    pub swaps: u64,
}

impl Control {
    pub fn pipelines(&self) -> Pipelines {
        Pipelines(self.followers())
    }

    pub fn read(&self, pipelines: &Pipelines) -> Vec<PipelineReading> {
        let read = |follower: &Arc<Follower>| {
            let swaps = follower.applied.borrow().swaps_made;
            PipelineReading {
                status: self.pipeline_status(follower),
                report: follower.pipeline.report(),
                swaps,
            }
        };
        pipelines.0.iter().map(read).collect()
    }

    /// `None` without a webhook.
    pub fn alert_deliveries(&self) -> Option<Deliveries> {
        self.services.webhook.as_ref().map(|webhook| webhook.deliveries())
    }
}

//! What the metrics read of a pipeline. It is all published already, so no driver is disturbed.

use weir_api::PipelineStatus;

use crate::{
    control::{Control, ManagedPipeline},
    pipeline::Report,
};

pub struct PipelineReading {
    pub status: PipelineStatus,
    pub report: Report,
    pub swaps: u64,
}

impl PipelineReading {
    pub fn of(pipeline: &ManagedPipeline, control: &Control) -> Self {
        Self { status: control.status.of(pipeline), report: pipeline.report(), swaps: pipeline.swaps_made() }
    }
}

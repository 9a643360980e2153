//! Runs the OTLP exporter on the host's runtime, within a deadline. The SDK calls from a thread of its own.

use std::{sync::Arc, time::Duration};

use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    trace::{SpanData, SpanExporter},
};
use tokio::{runtime::Handle, time::timeout};
use tracing::warn;

use crate::telemetry::EXPORT_TARGET;

#[derive(Debug)]
pub struct Exporter {
    otlp: Arc<opentelemetry_otlp::SpanExporter>,
    runtime: Handle,
    timeout: Duration,
}

impl Exporter {
    pub fn new(otlp: opentelemetry_otlp::SpanExporter, timeout: Duration) -> Self {
        Self { otlp: Arc::new(otlp), runtime: Handle::current(), timeout }
    }
}

impl SpanExporter for Exporter {
    /// Never fails, since the SDK would only log the error again.
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (otlp, time) = (self.otlp.clone(), self.timeout);
        let export = async move {
            let result = timeout(time, otlp.export(batch)).await.unwrap_or(Err(OTelSdkError::Timeout(time)));
            if let Err(cause) = result {
                warn!(target: EXPORT_TARGET, %cause, "spans are dropped, since their export fails");
            }
        };
        self.runtime.spawn(export).await.ok();
        Ok(())
    }
}

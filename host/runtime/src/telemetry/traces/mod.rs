//! Traces. Spans wait in a bounded queue and are dropped when it is full, so no collector holds up a message.

mod export;
mod messages;
mod sampler;

use std::{sync::Arc, time::Duration};

use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanExporter, SpanProcessor};
use tracing::{info, warn};
use weir_brokers::BrokerKind;
use weir_config::ConfigError;
use weir_sandbox::trace::Tracer;

pub use self::messages::{CallSpans, PipelineSpans, Sends};
use self::{export::Exporter, sampler::Sampler};
use super::{
    otlp::{self, Destination, LONGEST_WAIT_MS, Signal},
    variables::Variables,
};

/// The most that a host waits for the collector as it stops.
const LONGEST_FLUSH: Duration = Duration::from_secs(5);
/// The queue takes its memory at once.
const MAX_QUEUE_SPANS: u64 = 1 << 20;

pub(super) struct Settings {
    destination: Destination,
    sampler: Sampler,
    batches: BatchConfigBuilder,
    export_timeout: Duration,
}

/// A host's spans, on their way out.
pub struct Traces(Option<(Arc<BatchSpanProcessor>, Recorder)>);

#[derive(Clone)]
struct Recorder {
    tracer: Tracer,
    sampler: Sampler,
    /// The broker, as the semantic conventions name it.
    system: &'static str,
}

impl Settings {
    /// `None` if traces are not to be exported.
    pub fn read(variables: &Variables) -> Result<Option<Self>, ConfigError> {
        let Some(destination) = Destination::read(variables, Signal::Traces)? else { return Ok(None) };
        let number = |name, of, most, default| {
            variables.get(name).map_or(Ok(default), |variable| variable.number(of, 1..=most))
        };
        let spans =
            |name, default| number(name, "spans", MAX_QUEUE_SPANS, default).map(|spans| spans as usize);
        let wait =
            |name, default| number(name, "milliseconds", LONGEST_WAIT_MS, default).map(Duration::from_millis);
        let batches = BatchConfigBuilder::default()
            .with_max_queue_size(spans("OTEL_BSP_MAX_QUEUE_SIZE", 2048)?)
            .with_max_export_batch_size(spans("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)?)
            .with_scheduled_delay(wait("OTEL_BSP_SCHEDULE_DELAY", 5000)?);
        let export_timeout = wait("OTEL_BSP_EXPORT_TIMEOUT", 30_000)?;
        Ok(Some(Self { destination, sampler: Sampler::read(variables)?, batches, export_timeout }))
    }
}

impl Traces {
    pub fn start(host: &str, broker: BrokerKind) -> anyhow::Result<Self> {
        let Some(settings) = Settings::read(&Variables::of_process())? else { return Ok(Self(None)) };
        let Settings { destination, sampler, batches, export_timeout } = settings;
        let mut otlp = destination.span_exporter()?;
        otlp.set_resource(&otlp::resource(host));
        let processor =
            Arc::new(BatchSpanProcessor::new(Exporter::new(otlp, export_timeout), batches.build()));
        let collector = destination.endpoint.origin().ascii_serialization();
        info!(collector, protocol = destination.protocol_name(), "exporting traces");
        let recorder = Recorder { tracer: Tracer::new(processor.clone()), sampler, system: broker.name() };
        Ok(Self(Some((processor, recorder))))
    }

    pub fn of_pipeline(&self, config: &weir_config::Pipeline) -> Arc<PipelineSpans> {
        Arc::new(PipelineSpans::new(self.0.as_ref().map(|(_, recorder)| recorder.clone()), config))
    }

    /// Sends what is left, for no longer than `time`.
    pub async fn stop(&self, time: Duration) {
        let Some((processor, _)) = &self.0 else { return };
        let (processor, time) = (processor.clone(), time.min(LONGEST_FLUSH));
        let flushed = tokio::task::spawn_blocking(move || processor.shutdown_with_timeout(time)).await;
        if !matches!(flushed, Ok(Ok(()))) {
            warn!("the collector did not take the last spans in time");
        }
    }
}

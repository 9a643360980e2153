//! One call, in the order effect, acknowledged publishes, durable log entry, verdict.

use std::{iter, panic::AssertUnwindSafe, sync::Arc, thread, time::Duration};

use futures_util::FutureExt;
use weir_core::{Delivery, Reason};
use weir_engine::{Batching, Call, Verdict};
use weir_sandbox::Handler;

use super::{
    Loaded, Settled, framed,
    once::Once,
    run::{Outputs, Run},
};
use crate::telemetry::traces::PipelineSpans;

pub struct Runner {
    once: Once,
    spans: Arc<PipelineSpans>,
    outputs: Outputs,
    bulk: Option<Batching>,
    sized: Batching,
}

impl Runner {
    pub fn new(
        config: Arc<weir_config::Pipeline>,
        once: Once,
        spans: Arc<PipelineSpans>,
        outputs: Outputs,
    ) -> Self {
        let bulk = config.batch.as_ref().map(|batch| Batching::Bulk { max: batch.max, linger: batch.linger });
        // One call on each core, and some behind it so that the core never waits for the driver. Small ones stay
        // in its cache. A log's claims wait for its disk, and the more of them share a round the less each one pays.
        let (per_core, max) = if matches!(once, Once::Log { .. }) { (12, 1024) } else { (3, 256) };
        let sized =
            Batching::Sized { calls: per_core * thread::available_parallelism().map_or(1, usize::from), max };
        Self { once, spans, outputs, bulk, sized }
    }

    /// Until a plugin has run, nobody knows whether it waits on a clock.
    pub fn batching(&self, handler: &Loaded<Handler>) -> Batching {
        self.bulk.unwrap_or(if handler.waits() || !handler.has_run() { Batching::Single } else { self.sized })
    }

    pub async fn run(&self, handler: Arc<Loaded<Handler>>, mut call: Call) -> Settled {
        let is_framed = call.deliveries.iter().any(|delivery| delivery.is_framed);
        let (runnable, decoding) = match self.outputs.registry.as_ref().filter(|_| is_framed) {
            // Boxed, so that the many futures of an async handler's calls stay small.
            Some(registry) => Box::pin(framed::decode(&mut call.deliveries, registry)).await,
            None => (call.deliveries.len(), Duration::ZERO),
        };
        let mut settled = match &call.deliveries[..runnable] {
            [] => Settled::empty(call.id),
            deliveries => self.handle(&handler, &call, deliveries, decoding).await,
        };
        settled.verdicts.extend(iter::repeat_n(Verdict::Undecoded, call.deliveries.len() - runnable));
        for (delivery, _) in call.deliveries.iter_mut().zip(&settled.verdicts).filter(|(_, it)| it.finishes())
        {
            delivery.decoded = None;
        }
        Settled { deliveries: call.deliveries, ..settled }
    }

    async fn handle(
        &self,
        handler: &Loaded<Handler>,
        call: &Call,
        deliveries: &[Delivery],
        decoding: Duration,
    ) -> Settled {
        let spans = self.spans.call(deliveries, handler);
        let scope = spans.scope();
        let mut run = Run::new(&self.outputs, handler, (call.id, call.route), spans, decoding);
        // Without a verdict, a bug in the host would hold these lanes for ever.
        let verdicts =
            AssertUnwindSafe(scope.around(self.once.guard(&mut run, deliveries))).catch_unwind().await;
        let verdicts = verdicts.unwrap_or_else(|_| {
            vec![Verdict::Faulted { reason: Reason::plain("the host failed in this call") }; deliveries.len()]
        });
        run.settle(verdicts)
    }
}

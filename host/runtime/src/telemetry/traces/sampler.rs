//! Which messages are recorded. The answer depends on the message alone, so it is the same for every
//! attempt, on every host, and after a replay. A "no" allocates nothing.

use opentelemetry::{
    SpanId, TraceFlags,
    trace::{SpanContext, TraceState},
};
use weir_config::ConfigError;
use weir_core::Message;
use weir_sandbox::trace::w3c::Unread;

use crate::telemetry::variables::Variables;

/// The end of a trace id, which W3C Trace Context has be random. A message id's version is not in it.
const RANDOM_BITS: u32 = 56;
const RANDOM_VALUES: u64 = 1 << RANDOM_BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampler {
    obeys_parent: bool,
    /// The least random value that is kept, as in OpenTelemetry's consistent sampling.
    threshold: u64,
}

impl Sampler {
    pub fn read(variables: &Variables) -> Result<Self, ConfigError> {
        const SAMPLERS: [(&str, (bool, Option<f64>)); 6] = [
            ("parentbased_always_on", (true, Some(1.0))),
            ("parentbased_always_off", (true, Some(0.0))),
            ("parentbased_traceidratio", (true, None)),
            ("always_on", (false, Some(1.0))),
            ("always_off", (false, Some(0.0))),
            ("traceidratio", (false, None)),
        ];
        let name = variables.get("OTEL_TRACES_SAMPLER");
        let (obeys_parent, ratio) = name.map_or(Ok(SAMPLERS[0].1), |name| name.choice(&SAMPLERS))?;
        let ratio = match (ratio, variables.get("OTEL_TRACES_SAMPLER_ARG")) {
            (None, Some(given)) => {
                let ratio = given.value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio.ok_or_else(|| given.expected("a share from 0 to 1, such as 0.01"))?
            }
            (ratio, _) => ratio.unwrap_or(1.0),
        };
        Ok(Self { obeys_parent, threshold: RANDOM_VALUES - (ratio * RANDOM_VALUES as f64) as u64 })
    }

    /// The parent of the message's spans, if they are recorded. Without a producer's context, the
    /// message's id is its trace's, and the parent has no span id.
    #[inline]
    pub fn sample(self, message: &Message) -> Option<SpanContext> {
        let (header, own_trace) = (Unread::of(message), message.id.0.as_u128());
        // Whether or not the header proves valid, the answer is no.
        if self.obeys_parent && !self.keeps(own_trace) && !header.is_some_and(Unread::says_sampled) {
            return None;
        }
        match header.and_then(Unread::read) {
            Some(parent) => {
                let is_kept = if self.obeys_parent { parent.is_sampled() } else { self.keeps(parent.trace) };
                is_kept.then(|| parent.context(message))
            }
            None => self.keeps(own_trace).then(|| root_of(own_trace)),
        }
    }

    fn keeps(self, trace: u128) -> bool {
        trace as u64 % RANDOM_VALUES >= self.threshold
    }
}

/// The parent of a span that has none.
pub fn root_of(trace: u128) -> SpanContext {
    SpanContext::new(trace.into(), SpanId::INVALID, TraceFlags::SAMPLED, false, TraceState::NONE)
}

//! Plugins' own metrics. A guest chooses names and labels, so each pipeline gets only so many, under a
//! prefix that none of the host's metrics has. A sample that is refused never fails the call.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use opentelemetry::{
    InstrumentationScope, KeyValue,
    metrics::{Counter, Histogram, Meter, MeterProvider},
};
use parking_lot::{Mutex, RwLock};

use crate::{bindings::weir::worker::metrics::Label, printable::printable};

const NAMES: usize = 50;
const SERIES: usize = 500;
const LABELS: usize = 8;
const NAME_BYTES: usize = 64;
const LABEL_VALUE_BYTES: usize = 128;
/// No sum of these reaches infinity, which not every collector takes.
const LARGEST_VALUE: f64 = 1e18;
const RESERVED_LABELS: [&str; 5] = ["pipeline", "job", "instance", "le", "quantile"];
/// Prometheus would take a histogram with such a name for part of another metric.
const RESERVED_ENDINGS: [&str; 4] = ["_total", "_bucket", "_count", "_sum"];
/// The unit is the guest's, so these reach from a millisecond in seconds to a megabyte in bytes.
const BUCKETS: [f64; 24] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0,
    500.0, 1e3, 2.5e3, 5e3, 1e4, 1e5, 1e6,
];

/// Where the samples of all pipelines go.
#[derive(Default)]
pub struct Meters {
    providers: Vec<Box<dyn MeterProvider + Send + Sync>>,
    /// A provider never forgets a series, so the limits outlast swaps and reloads.
    pipelines: Mutex<HashMap<Arc<str>, Arc<PluginMetrics>>>,
}

/// What is measured of one pipeline's plugins.
pub struct PluginMetrics {
    pipeline: Arc<str>,
    meters: Vec<Meter>,
    families: RwLock<HashMap<String, Family>>,
    refused: [AtomicU64; Refusal::ALL.len()],
    policy_calls: AtomicU64,
    policy_nanos: AtomicU64,
}

/// Why a sample was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Name,
    Label,
    Value,
    Limit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Counter,
    Histogram,
}

/// Sorted by name.
type Labels = Vec<(String, String)>;

struct Family {
    kind: Kind,
    instruments: Vec<Instrument>,
    series: HashMap<Labels, Vec<KeyValue>>,
}

enum Instrument {
    Counter(Counter<f64>),
    Histogram(Histogram<f64>),
}

impl Meters {
    pub const PREFIX: &str = "weir_plugin_";
    /// One runaway label must leave room for the pipeline's other metrics.
    pub const SERIES_PER_NAME: usize = 100;

    /// Every provider gets every sample.
    pub fn new(providers: Vec<Box<dyn MeterProvider + Send + Sync>>) -> Self {
        Self { providers, pipelines: Mutex::default() }
    }

    pub fn of(&self, pipeline: &str) -> Arc<PluginMetrics> {
        let start = || {
            // With a scope each, no pipeline's names clash with another's.
            let scope = InstrumentationScope::builder(format!("weir/{pipeline}")).build();
            Arc::new(PluginMetrics {
                pipeline: pipeline.into(),
                meters: self.providers.iter().map(|it| it.meter_with_scope(scope.clone())).collect(),
                families: RwLock::default(),
                refused: Default::default(),
                policy_calls: AtomicU64::new(0),
                policy_nanos: AtomicU64::new(0),
            })
        };
        self.pipelines.lock().entry(pipeline.into()).or_insert_with(start).clone()
    }
}

impl Refusal {
    pub const ALL: [Self; 4] = [Self::Name, Self::Label, Self::Value, Self::Limit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Label => "label",
            Self::Value => "value",
            Self::Limit => "limit",
        }
    }

    fn rule(self) -> String {
        match self {
            Self::Name => format!(
                "a name is a letter and then letters, digits and `_`, {NAME_BYTES} at most; it is a counter or \
                 a histogram, not both; and a histogram's does not end in {}",
                RESERVED_ENDINGS.join(", ")
            ),
            Self::Label => format!(
                "a sample has up to {LABELS} distinct labels, named like metrics and not {}, with values of up \
                 to {LABEL_VALUE_BYTES} bytes and no control characters",
                RESERVED_LABELS.join(", ")
            ),
            Self::Value => format!("a value is within ±{LARGEST_VALUE:e}, and a counter's is not negative"),
            Self::Limit => format!(
                "a pipeline has up to {NAMES} names and {SERIES} series, and a name {}; keep ids out of labels",
                Meters::SERIES_PER_NAME
            ),
        }
    }
}

impl PluginMetrics {
    pub fn refused(&self, why: Refusal) -> u64 {
        self.refused[why as usize].load(Ordering::Relaxed)
    }

    /// The policy's calls that returned, and the time that they computed.
    pub fn policy_cost(&self) -> (u64, Duration) {
        let nanos = self.policy_nanos.load(Ordering::Relaxed);
        (self.policy_calls.load(Ordering::Relaxed), Duration::from_nanos(nanos))
    }

    pub(crate) fn note_policy_call(&self, busy: Duration) {
        self.policy_calls.fetch_add(1, Ordering::Relaxed);
        self.policy_nanos.fetch_add(busy.as_nanos() as u64, Ordering::Relaxed);
    }

    pub(crate) fn take(&self, kind: Kind, name: &str, value: f64, labels: Vec<Label>) {
        let Err(why) = self.record(kind, name, value, labels) else { return };
        if self.refused[why as usize].fetch_add(1, Ordering::Relaxed) == 0 {
            let (pipeline, metric) = (&*self.pipeline, printable(name));
            tracing::warn!(pipeline, metric, "a plugin's sample is dropped: {}", why.rule());
        }
    }

    fn record(&self, kind: Kind, name: &str, value: f64, labels: Vec<Label>) -> Result<(), Refusal> {
        let (name, labels) = (metric_name(kind, name).ok_or(Refusal::Name)?, clean(labels)?);
        let least = if kind == Kind::Counter { 0.0 } else { -LARGEST_VALUE };
        if !(least..=LARGEST_VALUE).contains(&value) {
            return Err(Refusal::Value);
        }
        let record_if_known = || {
            let families = self.families.read();
            let family = families.get(&name).filter(|family| family.kind == kind)?;
            let attributes = family.series.get(&labels)?;
            for instrument in &family.instruments {
                match instrument {
                    Instrument::Counter(counter) => counter.add(value, attributes),
                    Instrument::Histogram(histogram) => histogram.record(value, attributes),
                }
            }
            Some(())
        };
        if record_if_known().is_none() {
            self.admit(kind, &name, &labels)?;
            record_if_known();
        }
        Ok(())
    }

    fn admit(&self, kind: Kind, name: &str, labels: &Labels) -> Result<(), Refusal> {
        let mut families = self.families.write();
        let is_full = match families.get(name) {
            Some(family) if family.kind != kind => return Err(Refusal::Name),
            Some(family) if family.series.contains_key(labels) => return Ok(()),
            Some(family) => family.series.len() >= Meters::SERIES_PER_NAME,
            None => families.len() >= NAMES,
        };
        if is_full || families.values().map(|family| family.series.len()).sum::<usize>() >= SERIES {
            return Err(Refusal::Limit);
        }
        let family = families.entry(name.to_owned()).or_insert_with(|| Family {
            kind,
            instruments: self.meters.iter().map(|meter| instrument(meter, kind, name)).collect(),
            series: HashMap::new(),
        });
        let own = labels.iter().cloned().map(|(name, value)| KeyValue::new(name, value));
        let attributes = own.chain([KeyValue::new("pipeline", self.pipeline.clone())]).collect();
        family.series.insert(labels.clone(), attributes);
        Ok(())
    }
}

fn instrument(meter: &Meter, kind: Kind, name: &str) -> Instrument {
    const HELP: &str = "A plugin's own. This host's part.";
    let name = format!("{}{name}", Meters::PREFIX);
    match kind {
        Kind::Counter => Instrument::Counter(meter.f64_counter(name).with_description(HELP).build()),
        Kind::Histogram => Instrument::Histogram(
            meter.f64_histogram(name).with_description(HELP).with_boundaries(BUCKETS.to_vec()).build(),
        ),
    }
}

/// One spelling for what Prometheus or OpenTelemetry would take for one name.
fn snake_case(name: &str) -> Option<String> {
    let spell = |character: char| match character {
        '_' | '.' | '-' => Some('_'),
        _ => character.is_ascii_alphanumeric().then(|| character.to_ascii_lowercase()),
    };
    let fits = name.len() <= NAME_BYTES && name.starts_with(|first: char| first.is_ascii_alphabetic());
    fits.then(|| name.chars().map(spell).collect())?
}

fn metric_name(kind: Kind, name: &str) -> Option<String> {
    let mut name = snake_case(name)?;
    match kind {
        // The exporter adds it.
        Kind::Counter => name.truncate(name.trim_end_matches("_total").len()),
        // With the prefix, `count` alone ends that way too.
        Kind::Histogram if RESERVED_ENDINGS.iter().any(|end| name.ends_with(end) || name == end[1..]) => {
            return None;
        }
        Kind::Histogram => {}
    }
    Some(name)
}

fn clean(labels: Vec<Label>) -> Result<Labels, Refusal> {
    if labels.len() > LABELS {
        return Err(Refusal::Label);
    }
    let clean = |Label { name, value }| {
        let name = snake_case(&name).filter(|name| !RESERVED_LABELS.contains(&name.as_str()))?;
        (value.len() <= LABEL_VALUE_BYTES && !value.contains(char::is_control)).then_some((name, value))
    };
    let mut labels: Labels = labels.into_iter().map(clean).collect::<Option<_>>().ok_or(Refusal::Label)?;
    labels.sort_unstable();
    if labels.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(Refusal::Label);
    }
    // To Prometheus an empty label is none, and the series the same.
    labels.retain(|(_, value)| !value.is_empty());
    Ok(labels)
}

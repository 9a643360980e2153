//! Turns a name, a line of help and a way to read a value into an instrument.
//!
//! A name that ends in `_total` is a counter, and any other a gauge.

use std::{
    fmt::Display,
    sync::{Arc, Weak},
    time::Duration,
};

use opentelemetry::{
    KeyValue,
    metrics::{AsyncInstrument, Meter},
};
use serde::Serialize;
use weir_api::Examination;
use weir_engine::monitor::{Flow, PartitionFigures, Quantiles};
use weir_sandbox::PluginMetrics;

use super::{
    readings::PipelineReading,
    snapshot::{Snapshot, Source},
};

pub const STAGES: usize = 5;
const OF_GROUP: &str = "The whole group's: take the max over hosts.";
const OF_HOST: &str = "This host's.";

pub struct Catalogue {
    meter: Meter,
    /// The source holds the providers, which hold the callbacks.
    source: Weak<Source>,
}

/// The samples of one subject, each with the labels that tell it from the others. `None` has no sample.
pub trait Samples {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)>;
}

/// A value with labels of its own.
pub struct Labelled<Value>(pub Vec<KeyValue>, pub Value);

impl Catalogue {
    pub fn new(meter: Meter, source: &Arc<Source>) -> Self {
        Self { meter, source: Arc::downgrade(source) }
    }

    pub fn group<S: Samples + 'static>(&self, name: &'static str, help: &str, read: fn(&Examination) -> S) {
        self.define(name, [help, OF_GROUP], move |all| {
            all.groups.iter().map(|it| by("pipeline", &it.pipeline, read(it))).collect::<Vec<_>>()
        });
    }

    pub fn host<S: Samples + 'static>(&self, name: &'static str, help: &str, read: fn(&Snapshot) -> S) {
        self.define(name, [help, OF_HOST], read);
    }

    pub fn pipeline<S: Samples + 'static>(
        &self,
        name: &'static str,
        help: &str,
        read: fn(&PipelineReading) -> S,
    ) {
        self.define(name, [help, OF_HOST], move |all| {
            all.pipelines.iter().map(|it| by("pipeline", &it.status.name, read(it))).collect::<Vec<_>>()
        });
    }

    pub fn plugins<S: Samples + 'static>(
        &self,
        name: &'static str,
        help: &str,
        read: fn(&PluginMetrics) -> S,
    ) {
        self.define(name, [help, OF_HOST], move |all| {
            all.plugins.iter().map(|(pipeline, it)| by("pipeline", pipeline, read(it))).collect::<Vec<_>>()
        });
    }

    pub fn partition<S: Samples + 'static>(
        &self,
        name: &'static str,
        help: &str,
        read: fn(&PartitionFigures) -> S,
    ) {
        self.define(name, [help, "From the host that owns the partition."], move |all| {
            let place = |(pipeline, it): &(String, PartitionFigures)| {
                let labels = [label("pipeline", pipeline), label("topic", &it.topic)].into_iter();
                Labelled(
                    labels.chain(it.partition.map(|number| label("partition", number))).collect(),
                    read(it),
                )
            };
            all.partitions.iter().map(place).collect::<Vec<_>>()
        });
    }

    fn define<S: Samples>(
        &self,
        name: &'static str,
        help: [&str; 2],
        read: impl Fn(&Snapshot) -> S + Send + Sync + 'static,
    ) {
        let source = self.source.clone();
        let observe = move |instrument: &dyn AsyncInstrument<f64>| {
            let Some(source) = source.upgrade() else { return };
            for (labels, value) in read(&source.snapshot()).samples() {
                instrument.observe(value, &labels);
            }
        };
        let (help, counted) = (help.join(". "), name.strip_suffix("_total"));
        let unit = match counted.unwrap_or(name).rsplit('_').next() {
            Some("seconds") => "s",
            Some("bytes") => "By",
            _ => "",
        };
        if let Some(name) = counted {
            let counter = self.meter.f64_observable_counter(name);
            counter.with_description(help).with_unit(unit).with_callback(observe).build();
        } else {
            let gauge = self.meter.f64_observable_gauge(name);
            gauge.with_description(help).with_unit(unit).with_callback(observe).build();
        }
    }
}

pub fn label(name: &'static str, value: impl Display) -> KeyValue {
    KeyValue::new(name, value.to_string())
}

pub fn by<Value>(name: &'static str, text: impl Display, value: Value) -> Labelled<Value> {
    Labelled(vec![label(name, text)], value)
}

/// One sample for each value of a label.
pub fn each<Value, const N: usize>(name: &'static str, values: [(&str, Value); N]) -> Vec<Labelled<Value>> {
    values.into_iter().map(|(text, value)| by(name, text, value)).collect()
}

/// A variant, as the admin API spells it.
pub fn spelling(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|it| it.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn stages(flow: &Flow) -> Vec<Labelled<f64>> {
    each::<_, STAGES>(
        "stage",
        [
            ("produced", flow.produced_per_second),
            ("fetched", flow.fetched_per_second),
            ("succeeded", flow.succeeded_per_second),
            ("failed", flow.failed_per_second),
            ("finished", flow.finished_per_second),
        ],
    )
}

impl Samples for f64 {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        vec![(Vec::new(), self)]
    }
}

impl Samples for u64 {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        (self as f64).samples()
    }
}

impl Samples for usize {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        (self as f64).samples()
    }
}

impl Samples for bool {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        f64::from(self).samples()
    }
}

impl Samples for Duration {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        self.as_secs_f64().samples()
    }
}

impl Samples for Quantiles {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        each("percentile", [("95", self.p95_ms / 1e3), ("99", self.p99_ms / 1e3)]).samples()
    }
}

impl<Value: Samples> Samples for Option<Value> {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        self.map(Samples::samples).unwrap_or_default()
    }
}

impl<Value: Samples> Samples for Vec<Value> {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        self.into_iter().flat_map(Samples::samples).collect()
    }
}

impl<Value: Samples> Samples for Labelled<Value> {
    fn samples(self) -> Vec<(Vec<KeyValue>, f64)> {
        let mut samples = self.1.samples();
        samples.iter_mut().for_each(|(labels, _)| labels.extend_from_slice(&self.0));
        samples
    }
}

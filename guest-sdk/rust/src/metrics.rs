//! The plugin's own metrics, which the host exports beside its own.
//!
//! The host drops a sample with a bad name or value, or past the pipeline's limit of series. So keep
//! ids and other values without number out of labels.

use crate::{bindings::metrics::Label, host};

/// Adds to a counter. The amount must not be negative.
pub fn add(name: &str, amount: impl Into<f64>, labels: &[(&str, &str)]) {
    host::metrics::add(name, amount.into(), &owned(labels));
}

/// Records one value in a histogram.
pub fn observe(name: &str, value: impl Into<f64>, labels: &[(&str, &str)]) {
    host::metrics::observe(name, value.into(), &owned(labels));
}

fn owned(labels: &[(&str, &str)]) -> Vec<Label> {
    labels.iter().map(|&(name, value)| Label { name: name.into(), value: value.into() }).collect()
}

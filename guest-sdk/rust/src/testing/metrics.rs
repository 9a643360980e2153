//! A fake `metrics`. It keeps every sample, also one that the host would drop.

use std::cell::RefCell;

use crate::bindings::metrics::Label;

struct Sample {
    name: String,
    value: f64,
    labels: Vec<Label>,
}

thread_local! {
    static ADDED: RefCell<Vec<Sample>> = RefCell::default();
    static OBSERVED: RefCell<Vec<Sample>> = RefCell::default();
}

/// The sum of all that was added under this name with at least these labels.
pub fn counter(name: &str, labels: &[(&str, &str)]) -> f64 {
    ADDED.with_borrow(|samples| values(samples, name, labels)).iter().sum()
}

/// All that was observed under this name with at least these labels, oldest first.
pub fn observations(name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
    OBSERVED.with_borrow(|samples| values(samples, name, labels))
}

pub(crate) fn add(name: &str, value: f64, labels: &[Label]) {
    ADDED.with_borrow_mut(|samples| samples.push(Sample { name: name.into(), value, labels: labels.into() }));
}

pub(crate) fn observe(name: &str, value: f64, labels: &[Label]) {
    OBSERVED
        .with_borrow_mut(|samples| samples.push(Sample { name: name.into(), value, labels: labels.into() }));
}

fn values(samples: &[Sample], name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
    let has = |sample: &Sample, (name, value): (&str, &str)| {
        sample.labels.iter().any(|label| label.name == name && label.value == value)
    };
    let fits = |sample: &&Sample| sample.name == name && labels.iter().all(|label| has(sample, *label));
    samples.iter().filter(fits).map(|sample| sample.value).collect()
}

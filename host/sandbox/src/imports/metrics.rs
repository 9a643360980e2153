//! The `metrics` import.

use crate::{
    bindings::weir::worker::metrics::{self as wit, Label},
    capabilities::metrics::Kind,
    state::State,
};

impl wit::Host for State {
    async fn add(&mut self, name: String, amount: f64, labels: Vec<Label>) {
        self.metrics.take(Kind::Counter, &name, amount, labels);
    }

    async fn observe(&mut self, name: String, value: f64, labels: Vec<Label>) {
        self.metrics.take(Kind::Histogram, &name, value, labels);
    }
}

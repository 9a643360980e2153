//! One number of hosts for an autoscaler, from the advice for every pipeline that they run.
//!
//! A calm pipeline advises as many hosts as run. Fed back, that would keep every host that a rolling
//! update or another pipeline's trouble has added, so here it has no say.

use super::Advice;

/// `minimum` is the fleet's size in calm times. Without it, a calm fleet stays at `hosts`.
pub fn replicas<'a>(
    advice: impl IntoIterator<Item = &'a Advice>,
    hosts: usize,
    minimum: Option<usize>,
) -> usize {
    // Advice stops at the pipeline's partitions, which is no reason to take hosts from the others.
    let wanted = |advice: &Advice| Some(advice.usual_replicas?.max(advice.replicas));
    advice.into_iter().filter_map(wanted).chain(minimum).max().unwrap_or(hosts).max(1)
}

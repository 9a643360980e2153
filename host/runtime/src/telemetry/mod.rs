//! What Weir tells other systems about itself, set up by the standard `OTEL_*` variables.

mod http_client;
pub mod otlp;
#[cfg(test)]
mod tests;
pub mod traces;
mod variables;

use self::variables::Variables;

/// The target of log lines about failed exports, which the log holds to a trickle.
pub const EXPORT_TARGET: &str = "weir::export";

/// Refuses what a host would refuse at its start, and sends nothing.
pub fn check() -> anyhow::Result<()> {
    traces::Settings::read(&Variables::of_process())?;
    otlp::metric_exporter().map(drop)
}

//! One alert, in words for people and in fields for programs.
//!
//! It holds nothing that a message or a plugin wrote, so a chat service finds no markup and no user's data in it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use weir_config::durations;
use weir_core::Level;
use weir_insight::{
    alerts::{Kind, Notice},
    doctor::{Cause, Diagnosis},
};

#[derive(Serialize)]
pub struct Alert {
    pipeline: String,
    kind: Kind,
    status: &'static str,
    level: Level,
    previous_level: Level,
    at: Timestamp,
    pub text: String,
    cause: Cause,
    lag: Option<u64>,
    oldest_age_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letters: Option<u64>,
}

impl Alert {
    pub fn new(pipeline: &str, notice: Notice, diagnosis: &Diagnosis, at: Timestamp) -> Self {
        let is_resolved = notice.level == Level::Green;
        let tag = if is_resolved { "resolved".to_owned() } else { notice.level.to_string() };
        Self {
            pipeline: pipeline.to_owned(),
            kind: notice.kind,
            status: if is_resolved { "resolved" } else { "firing" },
            level: notice.level,
            previous_level: notice.previous,
            at,
            text: format!("[{}] {pipeline}: {}", tag.to_uppercase(), news(pipeline, notice, diagnosis)),
            cause: diagnosis.finding.cause,
            lag: diagnosis.figures.lag,
            oldest_age_ms: durations::millis(diagnosis.figures.oldest_age),
            dead_letters: notice.count,
        }
    }
}

fn news(pipeline: &str, notice: Notice, diagnosis: &Diagnosis) -> String {
    let figures = &diagnosis.figures;
    let (sla, retention) = (span(figures.sla), span(figures.retention.unwrap_or_default()));
    let verdict = match diagnosis.finding.cause {
        Cause::Healthy | Cause::Measuring => String::new(),
        cause => format!(" The doctor says: {}.", cause.words()),
    };
    let lag = match figures.lag {
        Some(lag) => format!("Lag is {lag}, and the oldest message has waited {}.", span(figures.oldest_age)),
        None => "The lag is unknown.".to_owned(),
    };
    let backlog = format!("{lag}{verdict} See `weir doctor {pipeline}`.");
    match (notice.kind, notice.level) {
        (Kind::Level, Level::Green) => "the level is green again.".to_owned(),
        (Kind::Level, level) => {
            format!("the level went from {} to {level}. {backlog}", notice.previous)
        }
        (Kind::Sla, Level::Green) => format!("messages are within the SLA of {sla} again."),
        (Kind::Sla, Level::Red) => format!("the SLA of {sla} is missed. {backlog}"),
        (Kind::Sla, _) => format!("the SLA of {sla} is at risk. {backlog}"),
        (Kind::Retention, Level::Green) => "no message is near the end of its retention.".to_owned(),
        (Kind::Retention, _) => {
            let by_time = figures.retention.map_or(0.0, |time| figures.oldest_age.div_duration_f64(time));
            match figures.retention_bytes_used.filter(|by_size| *by_size > by_time) {
                Some(used) => format!(
                    "a partition's backlog takes about {:.0}% of its `retention.bytes`, \
                     past which the broker deletes messages, finished or not. {backlog}",
                    used * 100.0
                ),
                None => format!("the broker deletes messages after {retention}, finished or not. {backlog}"),
            }
        }
        (Kind::Breaker, Level::Green) => "the breaker is closed again.".to_owned(),
        (Kind::Breaker, _) => format!("the breaker is open: calls fail, and only probes run. {backlog}"),
        (Kind::DeadLetters, Level::Green) => {
            "no new dead letters; the earlier ones wait until they are replayed.".to_owned()
        }
        (Kind::DeadLetters, _) => {
            let count = notice.count.unwrap_or_default();
            let plural = if count == 1 { "" } else { "s" };
            format!("{count} new dead letter{plural}. See `weir dlq list {pipeline}`.")
        }
    }
}

/// To the second, unless it is less.
fn span(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    })
}

//! Drops messages older than `settings.late_ms`, and gives each other decision under its own pressure.

use serde::Deserialize;
use weir_sdk::{BreakerState, Decision, Level, Message, Mode, Pressure};

#[derive(Deserialize)]
struct Settings {
    late_ms: i64,
}

fn decide(settings: &Settings, pressure: &Pressure, message: &Message) -> Decision {
    if pressure.now_ms() - message.timestamp_ms > settings.late_ms {
        Decision::Drop(format!(
            "late, behind {} messages and {} ms",
            pressure.lag(),
            pressure.oldest_age_ms()
        ))
    } else if pressure.breaker() == BreakerState::Open {
        Decision::Defer(None)
    } else if pressure.mode() == Mode::Degraded {
        Decision::RunDegraded
    } else if pressure.level() == Level::Red {
        Decision::Rewrite(message.payload().to_ascii_uppercase())
    } else {
        Decision::Run
    }
}

weir_sdk::policy!(decide, settings = Settings);

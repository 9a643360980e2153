//! Under pressure, drops background messages that have waited too long.

use serde::Deserialize;
use weir_sdk::{Decision, Level, Message, Pressure, Priority};

/// The pipeline's `settings` in weir.toml.
#[derive(Deserialize)]
struct Settings {
    max_late_seconds: Option<f64>,
}

fn decide(settings: &Settings, pressure: &Pressure, message: &Message) -> Decision {
    let is_late = pressure.lateness(message).as_secs_f64() > settings.max_late_seconds.unwrap_or(60.0);
    if pressure.level() > Level::Green && message.priority == Priority::Background && is_late {
        return Decision::Drop("too late to matter".into());
    }
    Decision::Run
}

weir_sdk::policy!(decide, settings = Settings);

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use weir_sdk::testing;

    use super::*;

    fn decision(level: Level, priority: Priority, seconds: u64) -> Decision {
        let message = testing::message("{}").with_priority(priority).late_by(Duration::from_secs(seconds));
        decide(&testing::settings("{}").unwrap(), &testing::pressure().with_level(level), &message)
    }

    #[test]
    fn a_late_background_message_is_dropped_under_pressure() {
        assert_eq!(
            decision(Level::Yellow, Priority::Background, 61),
            Decision::Drop("too late to matter".into())
        );
    }

    #[test]
    fn everything_else_runs() {
        assert_eq!(decision(Level::Green, Priority::Background, 61), Decision::Run);
        assert_eq!(decision(Level::Red, Priority::Normal, 61), Decision::Run);
        assert_eq!(decision(Level::Red, Priority::Background, 1), Decision::Run);
    }
}

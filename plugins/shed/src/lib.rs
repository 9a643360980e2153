//! Gives up the least valuable work first, by how late each message is. While nothing is late it does
//! nothing, so it can stay in place. Its settings are the table `settings.shed`.

use std::time::Duration;

use serde::Deserialize;
use weir_sdk::{Decision, Message, Pressure, Priority, json::Fields};

#[derive(Deserialize)]
struct Settings {
    #[serde(default)]
    shed: Thresholds,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Thresholds {
    /// For background messages.
    #[serde(with = "humantime_serde")]
    drop_after: Duration,
    /// For important messages.
    #[serde(with = "humantime_serde")]
    degrade_after: Duration,
    /// For normal messages.
    #[serde(with = "humantime_serde")]
    defer_after: Duration,
    /// Cut from a message as it is deferred.
    strip: Fields,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            drop_after: Duration::from_secs(2),
            degrade_after: Duration::from_secs(5),
            defer_after: Duration::from_secs(10),
            strip: Fields::default(),
        }
    }
}

fn decide(Settings { shed }: &Settings, pressure: &Pressure, message: &Message) -> Decision {
    let late = pressure.lateness(message);
    match message.priority {
        // One reason for all, so that the journal can tell a run of drops as one entry.
        Priority::Background if late > shed.drop_after => {
            Decision::Drop(format!("background, and more than {:?} late", shed.drop_after))
        }
        Priority::Important if late > shed.degrade_after => Decision::RunDegraded,
        Priority::Normal if late > shed.defer_after => Decision::Defer(shed.strip.strip(message.payload())),
        _ => Decision::Run,
    }
}

weir_sdk::policy!(decide, settings = Settings);

#[cfg(test)]
mod tests {
    use weir_sdk::testing;

    use super::*;

    #[test]
    fn a_normal_message_is_deferred_and_stripped_once_it_is_late() {
        let settings = testing::settings(r#"{"shed": {"defer_after": "1m", "strip": ["notes"]}}"#).unwrap();
        let after = |seconds| {
            let message = testing::message(r#"{"id":1,"notes":"long"}"#).with_priority(Priority::Normal);
            decide(&settings, &testing::pressure(), &message.late_by(Duration::from_secs(seconds)))
        };
        assert_eq!(after(60), Decision::Run);
        assert_eq!(after(61), Decision::Defer(Some(br#"{"id":1}"#.to_vec())));
    }
}

//! Keeps a share of the keys and drops the rest, for logs and telemetry. A key's lot is the same on every
//! host, so a trace is kept whole or not at all, and a smaller share is part of a larger one.
//! Its settings are the table `settings.sample`.

use serde::Deserialize;
use siphasher::sip::SipHasher13;
use weir_sdk::{Decision, Level, Message, Pressure, Priority};

#[derive(Deserialize)]
struct Settings {
    sample: Sample,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    percent: Percent,
    /// Below this pressure level everything is kept.
    #[serde(default)]
    from_level: Threshold,
}

#[derive(Deserialize)]
#[serde(try_from = "f64")]
struct Percent(f64);

impl TryFrom<f64> for Percent {
    type Error = &'static str;

    fn try_from(percent: f64) -> Result<Self, Self::Error> {
        (0.0..=100.0).contains(&percent).then_some(Self(percent)).ok_or("expected a number from 0 to 100")
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Threshold {
    #[default]
    Green,
    Yellow,
    Orange,
    Red,
}

impl Threshold {
    fn level(self) -> Level {
        match self {
            Self::Green => Level::Green,
            Self::Yellow => Level::Yellow,
            Self::Orange => Level::Orange,
            Self::Red => Level::Red,
        }
    }
}

/// From 0 to just below 100. A message with no key draws by its id.
fn lot(message: &Message) -> f64 {
    let hasher = SipHasher13::new();
    let hash = message
        .key
        .as_deref()
        .map_or_else(|| hasher.hash(message.id.to_string().as_bytes()), |key| hasher.hash(key));
    (hash % 1_000_000) as f64 / 10_000.0
}

fn decide(Settings { sample }: &Settings, pressure: &Pressure, message: &Message) -> Decision {
    let Percent(percent) = sample.percent;
    let is_sampled = matches!(message.priority, Priority::Normal | Priority::Background)
        && pressure.level() >= sample.from_level.level();
    if is_sampled && lot(message) >= percent {
        Decision::Drop(format!("outside the {percent}% of keys that are kept"))
    } else {
        Decision::Run
    }
}

weir_sdk::policy!(decide, settings = Settings);

//! Decides what each message's header `do` names.

use serde_json::json;
use weir_sdk::{BreakerState, Decision, Message, Mode, Pressure};

#[derive(serde::Deserialize)]
struct Settings {
    reason: String,
}

fn decide(settings: &Settings, pressure: &Pressure, message: &Message) -> Decision {
    match message.header("do").unwrap_or_default() {
        b"degrade" => Decision::RunDegraded,
        b"rewrite" => {
            let figures = json!({
                "level": (["green", "yellow", "orange", "red"][pressure.level() as usize]),
                "degraded": pressure.mode() == Mode::Degraded,
                "lag": pressure.lag(),
                "oldest_age_ms": pressure.oldest_age_ms(),
                "breaker_open": pressure.breaker() == BreakerState::Open,
                "lateness_ms": pressure.lateness(message).as_millis(),
            });
            Decision::Rewrite(figures.to_string().into())
        }
        b"defer" => Decision::Defer(message.payload.clone()),
        b"drop" => Decision::Drop(settings.reason.clone()),
        b"throw" => panic!("{}", String::from_utf8_lossy(message.payload())),
        _ => Decision::Run,
    }
}

weir_sdk::policy!(decide, settings = Settings);

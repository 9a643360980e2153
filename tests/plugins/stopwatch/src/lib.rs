//! A payload starts with 20 digits: the Unix time in microseconds at which it was produced, or zero.
//! Publishes the delays that it sees to `settings.topic`, `settings.lot` at a time.

use std::sync::Mutex;

use serde::Deserialize;
use weir_sdk::{Message, Outcome, Publish};

wit_bindgen::generate!({
    inline: "
        package weir:stopwatch;

        world stopwatch {
            import wasi:clocks/wall-clock@0.2.1;
        }

        package wasi:clocks@0.2.1 {
            interface wall-clock {
                record datetime { seconds: u64, nanoseconds: u32 }

                now: func() -> datetime;
            }
        }
    ",
    generate_all,
});

static DELAYS: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[derive(Deserialize)]
struct Settings {
    topic: String,
    lot: usize,
}

fn measure(settings: &Settings, message: &Message) -> Outcome {
    let now = wasi::clocks::wall_clock::now();
    let micros = now.seconds * 1_000_000 + u64::from(now.nanoseconds) / 1000;
    let Ok(produced) = String::from_utf8_lossy(&message.payload()[..20]).parse::<u64>() else {
        return Outcome::reject("the payload does not start with a time");
    };
    let mut delays = DELAYS.lock().expect("a panic ends the instance");
    if produced > 0 {
        delays.push(micros.saturating_sub(produced).to_string());
    }
    if delays.len() < settings.lot {
        return Outcome::done();
    }
    Outcome::publish(Publish::new(&settings.topic, std::mem::take(&mut *delays).join(" ") + "\n"))
}

weir_sdk::handler!(measure, settings = Settings);

//! The macros that turn one plain function into a component's exports.

use std::{panic, sync::OnceLock};

use serde::de::DeserializeOwned;

pub use crate::origin::mark;
use crate::{Message, Outcome, packed::unpack};

/// Exports `fn(&Message) -> Outcome`.
///
/// With `settings = T`, exports `fn(&T, &Message) -> Outcome`. Settings that do not deserialize
/// into `T` are refused when the plugin loads.
#[macro_export]
macro_rules! handler {
    ($handle:expr $(,)?) => {
        $crate::handler!(|_, message| $handle(message), settings = $crate::export::Ignored);
    };
    ($handle:expr, settings = $settings:ty $(,)?) => {
        $crate::export_handler_as!($crate::export::Each($handle), $crate::export::Each<$settings>, $settings);
        $crate::mark_one_at_a_time!();
    };
}

/// By this section `weir check` knows that `batch` gains the handler nothing.
#[doc(hidden)]
#[macro_export]
macro_rules! mark_one_at_a_time {
    () => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            #[used]
            #[unsafe(link_section = "weir-one-at-a-time")]
            static WEIR_MARK: [u8; 1] = [1];
        };
    };
}

/// Exports `fn(&[Message]) -> Vec<Outcome>`, which gives one outcome for each message, in order.
///
/// With `settings = T`, exports `fn(&T, &[Message]) -> Vec<Outcome>`.
#[macro_export]
macro_rules! bulk_handler {
    ($handle:expr $(,)?) => {
        $crate::bulk_handler!(|_, batch| $handle(batch), settings = $crate::export::Ignored);
    };
    ($handle:expr, settings = $settings:ty $(,)?) => {
        $crate::export_handler_as!($crate::export::Bulk($handle), $crate::export::Bulk<$settings>, $settings);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_handler_as {
    ($handler:expr, $kind:ty, $settings:ty) => {
        const _: () = {
            static WEIR_SETTINGS: $crate::export::Settings<$settings> = $crate::export::Settings::unset();
            const WEIR_HANDLER: $kind = $handler;
            struct WeirPlugin;

            impl $crate::bindings::handler::Guest for WeirPlugin {
                fn init(settings: String) -> ::std::result::Result<(), String> {
                    WEIR_SETTINGS.init(&settings)
                }

                fn handle(batch: Vec<$crate::Message>) -> Vec<$crate::Outcome> {
                    $crate::export::mark(WEIR_HANDLER.plain(WEIR_SETTINGS.get(), &batch))
                }
            }

            impl $crate::bindings::handler::exports::weir::worker::packed::Guest for WeirPlugin {
                fn handle(batch: Vec<u8>) -> Vec<$crate::Outcome> {
                    $crate::export::mark(WEIR_HANDLER.packed(WEIR_SETTINGS.get(), batch))
                }
            }

            $crate::bindings::handler::export_handler!(WeirPlugin);
        };
    };
}

/// Exports `fn(&Pressure, &Message) -> Decision`.
///
/// With `settings = T`, exports `fn(&T, &Pressure, &Message) -> Decision`.
#[macro_export]
macro_rules! policy {
    ($decide:expr $(,)?) => {
        $crate::policy!(
            |_, pressure, message| $decide(pressure, message),
            settings = $crate::export::Ignored
        );
    };
    ($decide:expr, settings = $settings:ty $(,)?) => {
        const _: () = {
            static WEIR_SETTINGS: $crate::export::Settings<$settings> = $crate::export::Settings::unset();
            struct WeirPlugin;

            impl $crate::bindings::policy::Guest for WeirPlugin {
                fn init(settings: String) -> ::std::result::Result<(), String> {
                    WEIR_SETTINGS.init(&settings)
                }

                fn decide(
                    pressure: &$crate::bindings::policy::Pressure,
                    batch: Vec<$crate::Message>,
                ) -> Vec<$crate::Decision> {
                    let pressure = &$crate::Pressure::read(pressure);
                    let run: fn(&$settings, &$crate::Pressure, &$crate::Message) -> $crate::Decision =
                        $decide;
                    batch.iter().map(|message| run(WEIR_SETTINGS.get(), pressure, message)).collect()
                }
            }

            $crate::bindings::policy::export_policy!(WeirPlugin);
        };
    };
}

pub use serde::de::IgnoredAny as Ignored;

pub struct Each<T>(pub fn(&T, &Message) -> Outcome);

impl<T> Each<T> {
    pub fn plain(self, settings: &T, batch: &[Message]) -> Vec<Outcome> {
        batch.iter().map(|message| self.0(settings, message)).collect()
    }

    pub fn packed(self, settings: &T, batch: Vec<u8>) -> Vec<Outcome> {
        unpack(&batch, |message| self.0(settings, message))
    }
}

pub struct Bulk<T>(pub fn(&T, &[Message]) -> Vec<Outcome>);

impl<T> Bulk<T> {
    pub fn plain(self, settings: &T, batch: &[Message]) -> Vec<Outcome> {
        self.0(settings, batch)
    }

    pub fn packed(self, settings: &T, batch: Vec<u8>) -> Vec<Outcome> {
        let messages = unpack(&batch, Message::clone);
        drop(batch);
        self.0(settings, &messages)
    }
}

pub struct Settings<T>(OnceLock<T>);

impl<T: DeserializeOwned> Settings<T> {
    pub const fn unset() -> Self {
        Self(OnceLock::new())
    }

    pub fn init(&self, json: &str) -> Result<(), String> {
        // The host reports the last error lines before a trap as its reason, and keeps them out of its log.
        panic::set_hook(Box::new(|panic| {
            let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
            crate::log::error(format_args!(
                "panicked{place}: {}",
                panic.payload_as_str().unwrap_or("no message")
            ));
        }));
        self.0.set(parse(json)?).map_err(|_| "init ran twice".into())
    }

    pub fn get(&self) -> &T {
        self.0.get().expect("the host calls init first")
    }
}

pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(refusal)
}

/// Names the key and what it should hold. Serde also quotes the value, which may be a secret, and a
/// position in JSON that the operator never sees.
fn refusal(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
    let text = error.inner().to_string();
    let text = text.trim_end_matches(&position);
    let cause = text.rfind(", expected ").map_or(text, |at| &text[at + ", ".len()..]);
    match error.path().iter().len() {
        0 => cause.to_owned(),
        _ => format!("{}: {cause}", error.path()),
    }
}

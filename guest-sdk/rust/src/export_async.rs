//! The macros that turn one async function into a component's exports.

use std::cell::RefCell;

use crate::{
    Message, Outcome,
    bindings::{
        calls,
        stepped::{Input, Output},
    },
    executor::{Batch, Executor},
};

/// Exports `async fn(&Message) -> Outcome`. One instance then runs many calls at once.
///
/// With `settings = T`, exports `async fn(&T, &Message) -> Outcome`. Settings that do not deserialize
/// into `T` are refused when the plugin loads.
#[macro_export]
macro_rules! async_handler {
    ($handle:expr $(,)?) => {
        $crate::async_handler!(async |_, message| $handle(message).await, settings = $crate::export::Ignored);
    };
    ($handle:expr, settings = $settings:ty $(,)?) => {
        $crate::export_async_handler_as!(each, $handle, $settings);
        $crate::mark_one_at_a_time!();
    };
}

/// Exports `async fn(&[Message]) -> Vec<Outcome>`, which gives one outcome for each message, in order.
///
/// With `settings = T`, exports `async fn(&T, &[Message]) -> Vec<Outcome>`.
#[macro_export]
macro_rules! async_bulk_handler {
    ($handle:expr $(,)?) => {
        $crate::async_bulk_handler!(
            async |_, batch| $handle(batch).await,
            settings = $crate::export::Ignored
        );
    };
    ($handle:expr, settings = $settings:ty $(,)?) => {
        $crate::export_async_handler_as!(bulk, $handle, $settings);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_async_handler_as {
    ($kind:ident, $handle:expr, $settings:ty) => {
        const _: () = {
            static WEIR_SETTINGS: $crate::export::Settings<$settings> = $crate::export::Settings::unset();
            struct WeirPlugin;

            impl $crate::bindings::async_handler::Guest for WeirPlugin {
                fn init(settings: String) -> ::std::result::Result<(), String> {
                    WEIR_SETTINGS.init(&settings)?;
                    $crate::export_async::$kind(WEIR_SETTINGS.get(), $handle);
                    ::std::result::Result::Ok(())
                }

                fn handle(_: Vec<$crate::Message>) -> Vec<$crate::Outcome> {
                    unreachable!("the host steps an async handler")
                }
            }

            impl $crate::bindings::stepped::Guest for WeirPlugin {
                fn is_async() -> bool {
                    true
                }

                fn step(input: $crate::bindings::stepped::Input) -> $crate::bindings::stepped::Output {
                    $crate::export_async::step(input)
                }
            }

            $crate::bindings::async_handler::export_async_handler!(WeirPlugin);
        };
    };
}

type Step = Box<dyn FnMut(Input) -> Output>;

thread_local! {
    static STEP: RefCell<Option<Step>> = const { RefCell::new(None) };
}

/// A batch's messages run one after another, so that `concurrency` bounds the load downstream.
pub fn each<T>(settings: &'static T, handle: impl AsyncFn(&T, &Message) -> Outcome + Copy + 'static) {
    install(move |mut batch: Batch| async move {
        // A first push would make room for four.
        batch.outcomes.reserve_exact(batch.messages.len());
        for message in &batch.messages {
            let outcome = handle(settings, message).await;
            batch.outcomes.push(outcome);
        }
        batch
    });
}

pub fn bulk<T>(settings: &'static T, handle: impl AsyncFn(&T, &[Message]) -> Vec<Outcome> + Copy + 'static) {
    install(move |mut batch: Batch| async move {
        batch.outcomes = handle(settings, &batch.messages).await;
        batch
    });
}

fn install<F: Future<Output = Batch> + 'static>(start: impl Fn(Batch) -> F + 'static) {
    let mut executor = Executor::new(start, calls::enter);
    STEP.set(Some(Box::new(move |input| executor.step(input))));
}

pub fn step(input: Input) -> Output {
    STEP.with_borrow_mut(|step| step.as_mut().expect("the host calls init first")(input))
}

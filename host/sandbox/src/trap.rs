//! Says why a guest stopped: its own words first, then its stack, since a reason is cut at the end.

use wasmtime::{Trap, WasmBacktrace};

use crate::{
    Fault, bindings::weir::worker::log::Level, capabilities::log::printable, error::one_line, state::State,
};

const FRAMES_SHOWN: usize = 12;
const NAME_CHARS: usize = 120;
/// What runs between a Rust panic and its trap.
const PANIC_MACHINERY: [&str; 8] = [
    "core::panicking::",
    "std::panicking::",
    "std::sys::",
    "std::process::abort",
    "__rustc::",
    "__rust_",
    "rust_panic",
    "abort",
];

pub(crate) fn explain(error: &wasmtime::Error, state: &State) -> Fault {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return fault.clone();
    }
    let backtrace = error.downcast_ref::<WasmBacktrace>();
    let cause = match backtrace {
        Some(_) => printable(&error.root_cause().to_string()),
        None => one_line(error),
    };
    let cause = cause.trim_start_matches("wasm trap: ");
    let what = match (state.voice.last_words(), error.downcast_ref()) {
        // How a panic or an uncaught exception ends, which says nothing beside its message.
        (Some(words), Some(Trap::UnreachableCodeReached)) => words,
        (Some(words), _) => format!("{cause}, after: {words}"),
        (None, _) => cause.to_owned(),
    };
    let Some(stack) = backtrace.and_then(stack) else { return Fault::Trap(what) };
    // A long message leaves the reason no room for it.
    state.voice.say(Level::Error, &format!("trapped in {stack}"));
    Fault::Trap(format!("{what}; in {stack}"))
}

/// Innermost first, with a recursion once. `None` if the component keeps no names.
fn stack(backtrace: &WasmBacktrace) -> Option<String> {
    let readable = |name| format!("{:#}", rustc_demangle::demangle(name)).chars().take(NAME_CHARS).collect();
    let mut names: Vec<String> = backtrace
        .frames()
        .iter()
        .filter_map(|frame| frame.func_name().map(readable))
        .skip_while(|name: &String| PANIC_MACHINERY.iter().any(|start| name.starts_with(start)))
        .collect();
    names.dedup();
    names.truncate(FRAMES_SHOWN);
    (!names.is_empty()).then(|| printable(&names.join(" < ")))
}

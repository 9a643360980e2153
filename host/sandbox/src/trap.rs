//! Says why a guest stopped: its own words first, then its stack, since a reason is cut at the end.
//! The words are detail. The class is the kind of trap and its place.

use wasmtime::{Trap, WasmBacktrace};
use weir_core::Reason;

use crate::{Fault, error::one_line, printable::printable, state::State};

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
    let what = match (state.instance_log.last_words(), error.downcast_ref()) {
        // How a panic or an uncaught exception ends, which says nothing beside its message.
        (Some(words), Some(Trap::UnreachableCodeReached)) => words,
        (Some(words), _) => format!("{cause}, after: {words}"),
        (None, _) => cause.to_owned(),
    };
    let names = backtrace.map(stack).unwrap_or_default();
    let class = state.instance_log.class_of_last_words().unwrap_or_else(|| kind(error, names.first()));
    let class = format!("the plugin trapped: {class}");
    if names.is_empty() {
        return Fault::Trap(Reason::new(class, what));
    }
    let stack = printable(&names.join(" < "));
    // A long message leaves the reason no room for it.
    state.instance_log.report(&format!("trapped in {stack}"));
    Fault::Trap(Reason::new(class, format!("{what}; in {stack}")))
}

/// The text of any other error than a [`Trap`] may hold what the guest passed to the host.
fn kind(error: &wasmtime::Error, function: Option<&String>) -> String {
    let Some(trap) = error.downcast_ref::<Trap>() else { return "it misused an import".to_owned() };
    let text = trap.to_string();
    let kind = text.trim_start_matches("wasm trap: ");
    // A stack runs out in whichever function of the recursion comes next.
    match function.filter(|_| *trap != Trap::StackOverflow) {
        Some(function) => format!("{kind} in {}", printable(function)),
        None => kind.to_owned(),
    }
}

/// Innermost first, with a recursion once. Empty if the component keeps no names.
fn stack(backtrace: &WasmBacktrace) -> Vec<String> {
    let readable = |name| format!("{:#}", rustc_demangle::demangle(name)).chars().take(NAME_CHARS).collect();
    let mut names: Vec<String> = backtrace
        .frames()
        .iter()
        .filter_map(|frame| frame.func_name().map(readable))
        .skip_while(|name: &String| PANIC_MACHINERY.iter().any(|start| name.starts_with(start)))
        .collect();
    names.dedup();
    names.truncate(FRAMES_SHOWN);
    names
}

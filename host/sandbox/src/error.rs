//! Why a plugin did not load, and why a call failed. A guest's words in either are cut and escaped.

use std::{path::PathBuf, time::Duration};

use weir_core::Reason;

use crate::{MAX_PLUGIN_BYTES, limits::REQUESTS_PER_MESSAGE, printable::printable};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot start the WebAssembly engine: {0}")]
    Engine(String),
    #[error("cannot keep compiled plugins in {}: {cause}; make it a writable directory", path.display())]
    Cache { path: PathBuf, cause: String },
    #[error(
        "the file has {0} bytes, and a plugin may have {MAX_PLUGIN_BYTES}; build it for release, stripped"
    )]
    TooLarge(usize),
    #[error("the file is not WebAssembly; give the .wasm component that the plugin's build wrote")]
    NotWasm,
    #[error(
        "the file is a core WebAssembly module and no component; \
         build for wasm32-wasip2, or convert it with `wasm-tools component new`"
    )]
    CoreModule,
    #[error("the component does not compile: {0}; build or copy it again")]
    Invalid(String),
    #[error("the component is not a {wanted}: {cause}; build it for the world weir:worker/{wanted}@1.0.0")]
    WrongWorld { wanted: &'static str, cause: String },
    #[error(
        "the component needs an import that Weir does not offer a {world}: {cause}; \
         use only WASI 0.2 and the imports of weir:worker/{world}@1.0.0"
    )]
    Import { world: &'static str, cause: String },
    #[error("the plugin refused its settings: {0}")]
    Refused(InitError<String>),
    #[error("the plugin failed in init: {0}")]
    Init(InitError<Fault>),
    #[error("the HTTP grant for {origin} cannot be used: {cause}")]
    HttpGrant { origin: String, cause: String },
}

/// How `init` failed: the guest's words, or its fault.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct InitError<Cause> {
    pub cause: Cause,
    /// Whether a downstream or the store had been out of reach, unavailable or silent.
    pub met_downtime: bool,
}

impl LoadError {
    /// Whether the same plugin and settings may load later, since something that `init` needs was down.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.met_downtime,
            Self::Init(InitError { cause: Fault::Trap(_) | Fault::Timeout(_), met_downtime }) => {
                *met_downtime
            }
            _ => false,
        }
    }

    /// Without the guest's words, which may quote a setting.
    pub fn class(&self) -> String {
        match self {
            Self::Refused(_) => "the plugin refused its settings".to_owned(),
            Self::Init(error) => format!("the plugin failed in init: {}", error.cause.reason().class()),
            _ => self.to_string(),
        }
    }
}

/// A call that gave no answer. The text is fit to be a dead letter's reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the plugin trapped: {}", .0.detail())]
    Trap(Reason),
    #[error("the plugin timed out after {0:?}")]
    Timeout(Duration),
    #[error("the plugin went past its memory limit of {limit_bytes} bytes")]
    Memory { limit_bytes: usize },
    #[error("the plugin made over {REQUESTS_PER_MESSAGE} HTTP, SQL and kv requests for a message")]
    Requests,
    #[error("the plugin gave the wrong number of outcomes: {answers} for {messages} messages")]
    WrongCount { messages: usize, answers: usize },
    #[error("a new instance of the plugin did not start: {0}")]
    Start(String),
    /// Through no fault of its messages, which should run again.
    #[error("the call was stopped to keep the pipeline within its memory_budget")]
    Evicted,
    /// Any of that instance's calls may be at fault. Its messages should run again, apart from all others.
    #[error("the call was stopped, since an instance that it shared with other calls failed or stalled")]
    Interrupted,
}

impl Fault {
    pub fn reason(&self) -> Reason {
        let detail = self.to_string();
        match self {
            Self::Trap(reason) => Reason::new(reason.class(), detail),
            Self::Start(_) => Reason::new("a new instance of the plugin did not start", detail),
            Self::WrongCount { .. } => Reason::new("the plugin gave the wrong number of outcomes", detail),
            _ => Reason::plain(detail),
        }
    }
}

/// An error and its causes on one line.
pub(crate) fn one_line(error: &wasmtime::Error) -> String {
    printable(&format!("{error:#}"))
}

//! A guest's log lines, stdout and stderr. A guest can neither flood the host's log,
//! nor forge a line in it, nor send a terminal control codes.
//!
//! A runtime reports a panic or an exception as error lines, which may quote the message. So error lines wait
//! until the call ends, and such a report goes only into the reason.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use super::origin::{self, Origin};
use crate::{
    bindings::weir::worker::log::Level,
    printable::{LINE_BYTES, printable},
};

const LINES_PER_SECOND: u32 = 100;
/// Error lines of one call. Further ones are dropped and counted.
const LINES_HELD: usize = 32;
/// An error line reports a reason if their first characters are the same, up to this many.
const COMPARED_CHARS: usize = 40;
const WRITE_BYTES: usize = 4096;
const SEPARATOR: &str = " | ";
const TARGET: &str = "weir::plugin";

/// Shared by all instances of one plugin.
pub(crate) struct Log {
    pipeline: Arc<str>,
    second: Mutex<Second>,
}

struct Second {
    began: Instant,
    lines: u32,
}

impl Log {
    pub fn new(pipeline: Arc<str>) -> Self {
        Self { pipeline, second: Mutex::new(Second { began: Instant::now(), lines: 0 }) }
    }

    fn write(&self, level: Level, text: &str) {
        // Lines that nobody would see must not use up the allowance.
        let unseen = level == Level::Debug && !tracing::enabled!(target: TARGET, tracing::Level::DEBUG);
        if unseen || !self.admit() {
            return;
        }
        let (pipeline, line) = (&*self.pipeline, printable(text));
        let context = crate::trace::Scope::current().context();
        let trace_id = context.as_ref().map(|context| context.trace_id().to_string());
        let span_id = context.as_ref().map(|context| context.span_id().to_string());
        match level {
            Level::Debug => tracing::debug!(target: TARGET, pipeline, trace_id, span_id, "{line}"),
            Level::Info => tracing::info!(target: TARGET, pipeline, trace_id, span_id, "{line}"),
            Level::Warn => tracing::warn!(target: TARGET, pipeline, trace_id, span_id, "{line}"),
            Level::Error => tracing::error!(target: TARGET, pipeline, trace_id, span_id, "{line}"),
        }
    }

    fn admit(&self) -> bool {
        let mut second = self.second.lock();
        if second.began.elapsed() >= Duration::from_secs(1) {
            self.report_dropped(second.lines);
            *second = Second { began: Instant::now(), lines: 0 };
        }
        second.lines = second.lines.saturating_add(1);
        second.lines <= LINES_PER_SECOND
    }

    fn report_dropped(&self, lines: u32) {
        if lines > LINES_PER_SECOND {
            let (pipeline, dropped) = (&*self.pipeline, lines - LINES_PER_SECOND);
            tracing::warn!(target: TARGET, pipeline, dropped, "the plugin logs over {LINES_PER_SECOND} lines a second");
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.report_dropped(self.second.lock().lines);
    }
}

/// One instance's way to the log.
#[derive(Clone)]
pub(crate) struct InstanceLog {
    log: Arc<Log>,
    errors: Arc<Mutex<ErrorsByCall>>,
}

/// `None` is the call of an instance that holds only one, or else code that belongs to no call.
#[derive(Default)]
struct ErrorsByCall {
    entered: Option<u32>,
    calls: HashMap<Option<u32>, Errors>,
}

impl ErrorsByCall {
    fn current(&mut self) -> &mut Errors {
        self.calls.entry(self.entered).or_default()
    }

    fn take(&mut self) -> Option<Errors> {
        if self.calls.is_empty() { None } else { self.calls.remove(&self.entered) }
    }
}

/// The error lines of one call.
#[derive(Default)]
struct Errors {
    /// The first ones, for the log.
    held: Vec<String>,
    dropped: u32,
    /// The last ones, since that is where a panic's message or a traceback goes before the trap.
    last_words: VecDeque<String>,
    /// Of the panic or exception that they report.
    class: Option<String>,
}

impl InstanceLog {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, errors: Arc::default() }
    }

    pub fn stdout(&self) -> Stream {
        Stream { instance_log: self.clone(), level: Level::Info, line: Arc::default() }
    }

    pub fn stderr(&self) -> Stream {
        Stream { level: Level::Error, ..self.stdout() }
    }

    /// From now on, the error lines that are written, read or released are this call's.
    pub fn enter(&self, call: Option<u32>) {
        self.errors.lock().entered = call;
    }

    pub fn last_words(&self) -> Option<String> {
        let mut errors = self.errors.lock();
        let lines = &mut errors.current().last_words;
        (!lines.is_empty()).then(|| lines.make_contiguous().join(SEPARATOR))
    }

    pub fn class_of_last_words(&self) -> Option<String> {
        self.errors.lock().current().class.clone()
    }

    pub fn forget_last_words(&self) {
        self.errors.lock().take();
    }

    /// Logs the error lines of a call that did not crash, up to the first that reports one of its `reasons`.
    /// Those after it may be the rest of that report.
    pub fn release<'a>(&self, reasons: impl IntoIterator<Item = &'a str>) {
        let Some(Errors { held, dropped, .. }) = self.errors.lock().take() else { return };
        let reports = reasons.into_iter().filter_map(|reason| {
            let reason = opening(reason);
            held.iter()
                .position(|line| opening(line).iter().zip(&reason).all(|(one, other)| one == other))
                .filter(|_| !reason.is_empty())
        });
        for line in &held[..reports.min().unwrap_or(held.len())] {
            self.log.write(Level::Error, line);
        }
        if dropped > 0 {
            let pipeline = &*self.log.pipeline;
            tracing::warn!(target: TARGET, pipeline, dropped, "a call logged over {LINES_HELD} errors");
        }
    }

    /// For the host's own words about the guest.
    pub fn report(&self, text: &str) {
        self.log.write(Level::Error, text);
    }

    /// The same, for what is said once and so must not be dropped among the guest's lines.
    pub fn warn(&self, text: &str) {
        tracing::warn!(target: TARGET, pipeline = &*self.log.pipeline, "{text}");
    }

    pub fn write(&self, level: Level, text: &str) {
        if level != Level::Error {
            return self.log.write(level, text);
        }
        let (text, origin) = Origin::split(text);
        let mut errors = self.errors.lock();
        let errors = errors.current();
        if let Some(Origin::Exception(class) | Origin::Status(class)) = origin {
            errors.class = Some(class);
        } else if let Some(place) = origin::place_of_panic(text) {
            errors.class = Some(origin::at("panic", Some(&place)));
        }
        if errors.held.len() < LINES_HELD {
            // One character more than fits, so that the cut still shows.
            errors.held.push(text[..text.ceil_char_boundary(LINE_BYTES + 1)].to_owned());
        } else {
            errors.dropped = errors.dropped.saturating_add(1);
        }
        let lines = &mut errors.last_words;
        lines.push_back(printable(text.trim()));
        let length = |line: &String| line.len() + SEPARATOR.len();
        while lines.len() > 1 && lines.iter().map(length).sum::<usize>() > LINE_BYTES {
            lines.pop_front();
        }
    }
}

/// Without white space, which wrapping a line changes.
fn opening(text: &str) -> Vec<char> {
    text.chars().filter(|character| !character.is_whitespace()).take(COMPARED_CHARS).collect()
}

/// Gathers what the guest writes into lines. Clones are handles to the same stream.
#[derive(Clone)]
pub(crate) struct Stream {
    instance_log: InstanceLog,
    level: Level,
    line: Arc<Mutex<Vec<u8>>>,
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > WRITE_BYTES {
            return Err(wasmtime_wasi::p2::StreamError::trap("it wrote more than `check-write` allowed"));
        }
        let mut line = self.line.lock();
        for &byte in &bytes {
            if byte == b'\n' && !line.is_empty() {
                self.instance_log.write(self.level, &String::from_utf8_lossy(&line));
                line.clear();
            } else if byte != b'\n' && line.len() <= LINE_BYTES {
                line.push(byte);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and that is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

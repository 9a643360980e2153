//! Safe handles on librdkafka, and all of the host's `unsafe`.
//!
//! The `rdkafka` wrappers are not used here: they panic on names and metadata that are not UTF-8,
//! cannot put off the answer to a rebalance, and wait without a deadline to commit and to close.
//! Every handle keeps its client alive, because librdkafka demands that the client goes last.
#![allow(unsafe_code, reason = "librdkafka has a C API")]

mod admin;
mod client;
mod commits;
mod event;
mod fetcher;
mod member;
mod members;
mod message;
mod mock;
mod partitions;
mod process;
mod producer;
mod queue;
mod receipt;
mod token;

use std::{
    ffi::{CStr, CString, c_char, c_int},
    time::Duration,
};

pub use admin::{Bound, PATIENCE, Right, TopicState};
pub use client::{Client, Role};
pub use commits::{Commit, Commits};
pub use fetcher::{FULL_QUEUE, FULL_QUEUE_BYTES, Fetcher};
pub use member::{GroupEvent, Member};
pub use message::{Item, Message};
pub use mock::EmbeddedCluster;
pub use partitions::{Partition, Position};
pub use process::{expect_pipelines, forgo_huge_pages};
use rdkafka::bindings as sys;
pub use receipt::Receipt;

use super::fault::{Code, Fault};

/// librdkafka calls this its `errstr`.
type ErrorBuffer = [c_char; 512];

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
    }
}

/// # Safety
/// `pointer` is null or points to `len` items that outlive `'a`.
unsafe fn items<'a, T>(pointer: *const T, len: usize) -> Option<&'a [T]> {
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, len) })
}

fn c_string(name: &str) -> Result<CString, Fault> {
    CString::new(name).map_err(|_| Fault::new(Code::InvalidArgument, "the name has a NUL character"))
}

fn millis(duration: Duration) -> c_int {
    duration.as_millis().try_into().unwrap_or(c_int::MAX)
}

fn check(code: sys::rd_kafka_resp_err_t) -> Result<(), Fault> {
    // SAFETY: every code has a static description.
    unsafe { check_with(code, std::ptr::null()) }
}

/// # Safety
/// `detail` is null or a C string.
unsafe fn check_with(code: sys::rd_kafka_resp_err_t, detail: *const c_char) -> Result<(), Fault> {
    if Code::from(code) == Code::NoError {
        return Ok(());
    }
    let detail = if detail.is_null() { unsafe { sys::rd_kafka_err2str(code) } } else { detail };
    Err(Fault::new(code.into(), unsafe { text(detail) }))
}

/// # Safety
/// `error` is null or valid.
unsafe fn check_borrowed(error: *const sys::rd_kafka_error_t) -> Result<(), Fault> {
    if error.is_null() {
        return Ok(());
    }
    unsafe { check_with(sys::rd_kafka_error_code(error), sys::rd_kafka_error_string(error)) }
}

/// # Safety
/// `error` is null or owned by the caller, who gives it up.
unsafe fn check_owned(error: *mut sys::rd_kafka_error_t) -> Result<(), Fault> {
    let result = unsafe { check_borrowed(error) };
    if !error.is_null() {
        unsafe { sys::rd_kafka_error_destroy(error) };
    }
    result
}

//! The sandbox's promises, tested on real components. `cargo xtask plugins` builds those.

mod budget;
mod calls;
#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod http;
mod loading;
mod misbehaviour;
mod samples;
mod support;
mod tls;
mod wasi_http;

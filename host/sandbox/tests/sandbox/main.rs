//! The sandbox's promises, tested on real components. `cargo xtask plugins` builds those.

mod answers;
mod budget;
mod calls;
#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod connections;
mod http;
mod loading;
mod misbehaviour;
mod samples;
mod stepped;
mod support;
mod tls;
mod wasi_http;

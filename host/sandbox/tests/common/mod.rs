//! The built plugins, for both suites.

use std::{path::Path, sync::LazyLock};

use weir_sandbox::{Compiled, Sandbox};

/// Its cache is also that of the hosts in the end-to-end tests, so each plugin is compiled once.
pub static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    Sandbox::new(Some(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled-plugins"))).unwrap()
});

pub fn plugin_bytes(name: &str) -> Vec<u8> {
    let path = format!("{}/../../target/plugins/{name}.wasm", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}; run `cargo xtask plugins`"))
}

pub async fn compiled(name: &str) -> Compiled {
    SANDBOX.compile(plugin_bytes(name).into()).await.unwrap()
}

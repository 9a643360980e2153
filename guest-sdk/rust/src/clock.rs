//! Sleeping. The standard library can do it only on WASI targets, and less exactly.

use std::time::Duration;

/// Suspends this call without holding a thread of the host. The call's timeout runs on.
pub fn sleep(duration: Duration) {
    #[cfg(target_family = "wasm")]
    crate::bindings::clock::sleep(duration.as_nanos().try_into().unwrap_or(u64::MAX));
    #[cfg(not(target_family = "wasm"))]
    crate::testing::sleep(duration);
}

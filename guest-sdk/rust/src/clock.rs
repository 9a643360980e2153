//! Sleeping. The standard library can do it only on WASI targets.

use std::time::Duration;

/// Suspends this call without holding a thread of the host. The call's timeout runs on.
pub fn sleep(duration: Duration) {
    #[cfg(target_os = "unknown")]
    wasi::clocks::monotonic_clock::subscribe_duration(duration.as_nanos().try_into().unwrap_or(u64::MAX))
        .block();
    #[cfg(target_os = "wasi")]
    std::thread::sleep(duration);
    #[cfg(not(target_family = "wasm"))]
    crate::testing::sleep(duration);
}

// To the letter as in WASI, or it would not merge with the bindings of another crate.
#[cfg(target_os = "unknown")]
wit_bindgen::generate!({
    inline: "
        package weir:sleep;

        world sleep {
            import wasi:clocks/monotonic-clock@0.2.0;
        }

        package wasi:io@0.2.0 {
            interface poll {
                resource pollable {
                    block: func();
                }
            }
        }

        package wasi:clocks@0.2.0 {
            interface monotonic-clock {
                use wasi:io/poll@0.2.0.{pollable};

                type duration = u64;

                subscribe-duration: func(when: duration) -> pollable;
            }
        }
    ",
    generate_all,
});

//! Generated from `wit/`. A component keeps only the imports that its code really calls.

pub mod handler {
    wit_bindgen::generate!({
        path: "wit",
        world: "packed-handler",
        additional_derives: [PartialEq],
        pub_export_macro: true,
        export_macro_name: "export_handler",
        default_bindings_module: "::weir_sdk::bindings::handler",
    });
}

pub mod async_handler {
    wit_bindgen::generate!({
        path: "wit",
        world: "stepped-handler",
        pub_export_macro: true,
        export_macro_name: "export_async_handler",
        default_bindings_module: "::weir_sdk::bindings::async_handler",
        with: {
            "weir:worker/types@1.0.0": crate::bindings::handler::weir::worker::types,
            "weir:worker/log@1.0.0": crate::bindings::handler::weir::worker::log,
            "weir:worker/metrics@1.0.0": crate::bindings::handler::weir::worker::metrics,
            "weir:worker/http@1.0.0": crate::bindings::handler::weir::worker::http,
            "weir:worker/sql@1.0.0": crate::bindings::handler::weir::worker::sql,
            "weir:worker/kv@1.0.0": crate::bindings::handler::weir::worker::kv,
            "weir:worker/clock@1.0.0": crate::bindings::handler::weir::worker::clock,
        },
    });
}

pub mod policy {
    wit_bindgen::generate!({
        path: "wit",
        world: "policy",
        additional_derives: [PartialEq],
        pub_export_macro: true,
        export_macro_name: "export_policy",
        default_bindings_module: "::weir_sdk::bindings::policy",
        with: {
            "weir:worker/types@1.0.0": crate::bindings::handler::weir::worker::types,
            "weir:worker/log@1.0.0": crate::bindings::handler::weir::worker::log,
        },
    });
}

pub use async_handler::{exports::weir::worker::stepped, weir::worker::calls};
pub use handler::weir::worker::*;

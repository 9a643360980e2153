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

pub use handler::weir::worker::*;

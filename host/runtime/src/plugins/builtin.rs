//! The plugins that the binary carries. `cargo xtask plugins --refresh-builtins` renews them from `plugins/`.

use weir_config::plugin::Builtin;

pub fn bytes(builtin: Builtin) -> &'static [u8] {
    match builtin {
        Builtin::Push => include_bytes!("../../assets/push.wasm"),
        Builtin::Webhook => include_bytes!("../../assets/webhook.wasm"),
        Builtin::Lite => include_bytes!("../../assets/lite.wasm"),
        Builtin::Shed => include_bytes!("../../assets/shed.wasm"),
        Builtin::Sample => include_bytes!("../../assets/sample.wasm"),
    }
}

/// Those that need no signature, and no right to upload code.
pub fn is_carried(plugin: &[u8]) -> bool {
    Builtin::ALL.into_iter().any(|builtin| bytes(builtin) == plugin)
}

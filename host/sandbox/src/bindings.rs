//! The host's side of `wit/`. Only imports and result types are used: arguments go in through `wire`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "packed-handler",
    imports: { default: async },
    exports: { default: async },
});

pub mod policy {
    wasmtime::component::bindgen!({
        path: "wit",
        interfaces: "import weir:worker/pressure@1.0.0;",
        imports: { default: trappable },
        with: { "weir:worker/pressure.pressure": weir_core::Pressure },
    });
}

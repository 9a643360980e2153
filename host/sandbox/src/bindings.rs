//! The host's side of `wit/`. Only imports and types are used: messages go in through `wire` or `packed`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "stepped-handler",
    imports: {
        "weir:worker/calls.enter": trappable,
        "weir:worker/sql.execute": async | trappable,
        "weir:worker/sql.query": async | trappable,
        default: async,
    },
    exports: { default: async },
});

pub(crate) use self::exports::weir::worker::stepped;

pub mod policy {
    wasmtime::component::bindgen!({
        path: "wit",
        interfaces: "import weir:worker/pressure@1.0.0;",
        imports: { default: trappable },
        with: { "weir:worker/pressure.pressure": weir_core::Pressure },
    });
}

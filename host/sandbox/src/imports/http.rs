//! The `http` and `wasi:http` imports.

use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

use crate::{
    bindings::weir::worker::http::{self as wit, Error},
    calls::Io,
    state::State,
};

impl wit::Host for State {
    async fn send(&mut self, request: wit::Request) -> Result<wit::Response, Error> {
        self.io().send(request).await
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let caller = self.io().caller;
        self.wasi_http.view(&mut self.table, caller)
    }
}

impl Io {
    pub async fn send(&self, request: wit::Request) -> Result<wit::Response, Error> {
        self.caller.spend()?;
        let _charge = self.caller.gauge.hold(request.body.len());
        self.caller.request(request).await.map_err(|failed| failed.error)
    }
}

//! The `http` and `wasi:http` imports.

use std::time::Instant;

use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

use crate::{
    bindings::weir::worker::http::{self as wit, Error},
    state::State,
};

impl wit::Host for State {
    async fn send(&mut self, request: wit::Request) -> Result<wit::Response, Error> {
        // Without a grant the answer is `denied`, however often it is asked.
        if self.grants.http.is_some() {
            self.allowance.spend().map_err(Error::Other)?;
        }
        let began = Instant::now();
        let _charge = self.limiter.gauge().hold(request.body.len());
        let answer = self.wasi_http.caller().request(request, self.deadline).await;
        if self.grants.http.is_some() {
            self.downstream += began.elapsed();
        }
        answer.map_err(|failed| failed.error)
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.wasi_http.view(&mut self.table, self.deadline)
    }
}

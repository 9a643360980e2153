//! What the host keeps beside one instance. Capabilities reach their grants only through this.

use std::{sync::Arc, time::Instant};

use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::{
    Grants, PluginMetrics, PluginOptions,
    calls::{Call, Io, SteppedCalls},
    capabilities::{
        http::WasiHttp,
        log::{InstanceLog, Log},
    },
    limiter::Limiter,
    limits,
    trace::Scope,
};

pub(crate) struct State {
    pub grants: Arc<Grants>,
    /// `init`, or the one call that runs. In a step, it stands for code that belongs to no call.
    pub call: Call,
    pub is_stepped: bool,
    pub stepped: SteppedCalls,
    /// The one of them whose code runs.
    entered: Option<u32>,
    pub instance_log: InstanceLog,
    pub metrics: Arc<PluginMetrics>,
    pub limiter: Limiter,
    pub table: ResourceTable,
    pub wasi_http: WasiHttp,
    wasi: WasiCtx,
}

impl State {
    pub fn new(
        options: &PluginOptions,
        grants: Arc<Grants>,
        log: Arc<Log>,
        metrics: Arc<PluginMetrics>,
        limiter: Limiter,
        deadline: Instant,
    ) -> Self {
        let instance_log = InstanceLog::new(log);
        let wasi = WasiCtx::builder()
            .stdout(instance_log.stdout())
            .stderr(instance_log.stderr())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(limits::RANDOM_BYTES)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits::HANDLES);
        let wasi_http = WasiHttp::new(instance_log.clone(), options.memory_bytes);
        Self {
            grants,
            // `init` may make as many requests as one message.
            call: Call::new(1, None, deadline),
            is_stepped: false,
            stepped: SteppedCalls::default(),
            entered: None,
            instance_log,
            metrics,
            limiter,
            table,
            wasi_http,
            wasi,
        }
    }

    /// From now on, log lines and blocking imports are this stepped call's. If it is unknown, they are nobody's.
    pub fn enter(&mut self, id: Option<u32>) {
        let scope = id.and_then(|id| self.stepped.get(id)).map(|call| call.scope.clone());
        self.entered = id.filter(|_| scope.is_some());
        self.instance_log.enter(self.entered);
        Scope::enter(scope.unwrap_or_default());
    }

    /// Of the call whose code runs.
    pub fn io(&mut self) -> Io {
        let entered = self.entered.and_then(|id| self.stepped.get(id));
        entered.map_or(&mut self.call, |entered| &mut entered.call).io(&self.grants, self.limiter.gauge())
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

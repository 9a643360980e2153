//! What the host keeps beside one instance. Capabilities reach their grants only through this.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use weir_sql::Transaction;

use crate::{
    Grants, PluginMetrics, PluginOptions,
    capabilities::{
        allowance::Allowance,
        answers::Answers,
        http::WasiHttp,
        log::{InstanceLog, Log},
    },
    limiter::Limiter,
    limits,
};

pub(crate) struct State {
    pub grants: Arc<Grants>,
    /// The host's transaction, for the length of one call.
    pub transaction: Option<Transaction>,
    /// When the running call is cut off.
    pub deadline: Instant,
    /// How long the running call has waited for HTTP requests and SQL statements.
    pub downstream: Duration,
    pub allowance: Allowance,
    pub answers: Answers,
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
        let allowance = Allowance::for_init();
        let answers = Answers::default();
        let wasi_http = WasiHttp::new(
            grants.http.clone(),
            answers.clone(),
            limiter.gauge(),
            allowance.clone(),
            instance_log.clone(),
            options.memory_bytes,
        );
        Self {
            grants,
            transaction: None,
            deadline,
            downstream: Duration::ZERO,
            allowance,
            answers,
            instance_log,
            metrics,
            limiter,
            table,
            wasi_http,
            wasi,
        }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

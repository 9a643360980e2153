//! What the host keeps beside one instance. Capabilities reach their grants only through this.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::{
    Grants, PluginMetrics, PluginOptions, Transaction,
    capabilities::{
        allowance::Allowance,
        answers::Answers,
        http::WasiHttp,
        log::{Log, Voice},
    },
    limits::{self, Limiter},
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
    pub voice: Voice,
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
        let voice = Voice::new(log);
        let wasi = WasiCtx::builder()
            .stdout(voice.stdout())
            .stderr(voice.stderr())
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
            &grants,
            answers.clone(),
            limiter.gauge(),
            allowance.clone(),
            voice.clone(),
            options.memory_bytes,
        );
        Self {
            grants,
            transaction: None,
            deadline,
            downstream: Duration::ZERO,
            allowance,
            answers,
            voice,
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

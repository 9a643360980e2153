//! The probes that a supervisor asks, and the API behind the operator's commands.
//!
//! Only the probes, the metrics and the dashboard's files are open. A token is checked before any body is read,
//! every body and text has a limit, and a change that has begun runs to its end whether or not its client waits.

mod auth;
mod backlog;
mod commands;
mod connections;
mod dashboard;
mod dead_letters;
mod doctor;
mod error;
mod health;
mod history;
mod holder;
mod input;
mod jobs;
mod metrics;
mod openapi;
mod overview;
mod quota;
mod reads;
mod replays;
mod replicas;
mod swap;
mod tls;
pub mod tokens;

use std::{
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Router,
    extract::State,
    http::{Method, StatusCode},
    middleware,
    routing::get,
};
use axum_server::tls_rustls::RustlsAcceptor;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_util::task::AbortOnDropHandle;
use weir_api::{ControlError, STARTING};
use weir_config::{Config, ConfigError};

use self::{error::ApiError, tokens::Tokens};
use crate::{control::Control, health::Pulse};

const CHANGES_AT_ONCE: usize = 64;
/// Each has a reader of its own, with what that prefetches.
const READINGS_AT_ONCE: usize = 4;

pub struct Admin {
    address: SocketAddr,
    _historian: AbortOnDropHandle<()>,
    api: Arc<Api>,
    _server: AbortOnDropHandle<()>,
    _renewal: Option<AbortOnDropHandle<()>>,
}

/// What every request sees.
struct Api {
    tokens: Mutex<Tokens>,
    quotas: quota::Quotas,
    ready: AtomicBool,
    pulse: Arc<Pulse>,
    control: OnceLock<Arc<Control>>,
    history: history::History,
    jobs: jobs::JobBoard,
    replays: replays::Started,
    readings: Arc<Semaphore>,
    changes: Arc<Semaphore>,
    swaps: Arc<Semaphore>,
    shadows: Arc<Semaphore>,
    metrics: OnceLock<metrics::Page>,
}

type Shared = State<Arc<Api>>;

impl Admin {
    /// Binds, and serves the probes at once.
    pub async fn listen(config: &Config, pulse: Arc<Pulse>) -> Result<Self, ConfigError> {
        let tls = config.admin.tls.as_ref().map(tls::load).transpose()?;
        let wanted = config.admin.listen;
        let unusable = |error| {
            let problem =
                format!("cannot listen on {wanted}: {error}; stop what uses it, or choose another address");
            ConfigError::at("admin.listen", problem)
        };
        let listener = TcpListener::bind(wanted).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let api = Arc::new(Api {
            tokens: Mutex::new(Tokens::establish(config)?),
            quotas: quota::Quotas::default(),
            ready: AtomicBool::new(false),
            pulse,
            control: OnceLock::new(),
            history: history::History::default(),
            jobs: jobs::JobBoard::default(),
            replays: replays::Started::default(),
            readings: Arc::new(Semaphore::new(READINGS_AT_ONCE)),
            changes: Arc::new(Semaphore::new(CHANGES_AT_ONCE)),
            swaps: Arc::new(Semaphore::new(swap::SWAPS_AT_ONCE)),
            shadows: Arc::new(Semaphore::new(1)),
            metrics: OnceLock::new(),
        });

        let renew = |(files, served)| AbortOnDropHandle::new(tokio::spawn(tls::keep_current(files, served)));
        let _renewal = config.admin.tls.clone().zip(tls.clone()).map(renew);
        let server =
            tokio::spawn(connections::serve(listener, tls.map(RustlsAcceptor::new), routes(api.clone())));
        let _historian = AbortOnDropHandle::new(tokio::spawn(history::keep(api.clone())));
        Ok(Self { address, _historian, _renewal, api, _server: AbortOnDropHandle::new(server) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Until this is called, the API answers 503.
    pub fn attach(&self, control: Arc<Control>) {
        self.api.control.get_or_init(|| control);
    }

    /// From the next request on, only the tokens of `config` are let in.
    pub fn renew(&self, config: &Config) -> Result<(), ConfigError> {
        self.api.tokens.lock().renew(config)
    }

    /// The same after a reload, which may also have removed a token.
    pub fn replace_tokens(&self, config: &Config) -> Result<(), ConfigError> {
        Tokens::establish(config).map(|tokens| *self.api.tokens.lock() = tokens)
    }

    pub fn set_ready(&self) {
        self.api.ready.store(true, Ordering::Relaxed);
    }

    pub fn begin_drain(&self) {
        self.api.ready.store(false, Ordering::Relaxed);
        self.api.jobs.stop_all();
    }
}

impl Api {
    /// A turn at reading a topic.
    fn reading(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let turn = self.readings.clone().try_acquire_owned();
        turn.map_err(|_| ApiError::busy(READINGS_AT_ONCE, "readings of a topic"))
    }

    fn control(&self) -> Result<Arc<Control>, ApiError> {
        let starting = || format!("{STARTING}; try again in a moment, or see in its log what it waits for");
        self.control.get().cloned().ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, starting()))
    }

    /// Runs a change on a task of its own, since a request is dropped when its client goes away.
    async fn change<T, F>(&self, change: impl FnOnce(Arc<Control>) -> F) -> Result<T, ApiError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ControlError>> + Send + 'static,
    {
        let turn = self.changes.clone().try_acquire_owned();
        let turn = turn.map_err(|_| ApiError::busy(CHANGES_AT_ONCE, "changes"))?;
        let change = change(self.control()?);
        let task = tokio::spawn(async move {
            let _turn = turn;
            change.await
        });
        let broken = "the change was cut short; see in the status whether it holds";
        Ok(task.await.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, broken))??)
    }
}

fn routes(api: Arc<Api>) -> Router {
    let no_route =
        async || ApiError::new(StatusCode::NOT_FOUND, "no such route; /v1/openapi.json lists them");
    let wrong_method = async |method: Method| {
        let problem = format!("this route does not take {method}; /v1/openapi.json says what it takes");
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, problem)
    };
    openapi::described_routes()
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(api.clone(), auth::guard))
        // A layer covers only the routes above it.
        .merge(dashboard::routes())
        .route("/healthz", get(health::check))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::scrape))
        .with_state(api)
}

async fn readiness(State(api): Shared) -> (StatusCode, &'static str) {
    match api.control.get().filter(|_| api.ready.load(Ordering::Relaxed)) {
        Some(control) if control.pipelines.have_all_joined() => (StatusCode::OK, "ready\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "a pipeline cannot run; `weir status` says why\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "starting or draining\n"),
    }
}

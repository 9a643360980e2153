//! The probes that a supervisor asks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, ConfigError};

pub struct Admin {
    ready: Arc<AtomicBool>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Admin {
    pub async fn listen(config: &Config) -> Result<Self, ConfigError> {
        let address = config.admin.listen;
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let problem =
                format!("cannot listen on {address}: {error}; stop what uses it, or choose another address");
            ConfigError::at("admin.listen", problem)
        })?;
        let ready = Arc::new(AtomicBool::new(false));
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .with_state(ready.clone());
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { ready, _server: AbortOnDropHandle::new(server) })
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }
}

async fn readiness(State(ready): State<Arc<AtomicBool>>) -> (StatusCode, &'static str) {
    if ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting or draining\n")
    }
}

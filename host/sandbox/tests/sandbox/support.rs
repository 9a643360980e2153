//! Real components, and loopback servers that record what they receive.

use std::{io::Seek, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use uuid::Uuid;
use weir_core::{Decision, Delivery, Message, MessageId, Offset, Outcome, Priority, Reason, Record};
use weir_sandbox::{Grants, Handler, Http, HttpGrant, LoadError, PluginOptions};

pub use crate::common::{SANDBOX, compiled, plugin_bytes};

pub const MAX_RESPONSE_BYTES: usize = 4096;

pub fn options(settings: Value) -> PluginOptions {
    PluginOptions {
        pipeline: "test".into(),
        settings,
        timeout: Duration::from_secs(30),
        memory_bytes: 32 << 20,
        max_instances: 8,
        grants: Grants::default(),
    }
}

pub fn grant(url: &str) -> HttpGrant {
    HttpGrant::new(url.parse().unwrap())
}

pub fn with_http(settings: Value, grants: Vec<HttpGrant>) -> PluginOptions {
    let mut options = options(settings);
    options.grants.http = Some(Arc::new(Http::new(grants, MAX_RESPONSE_BYTES).unwrap()));
    options
}

pub async fn try_load(name: &str, options: PluginOptions) -> Result<Handler, LoadError> {
    Handler::load(&SANDBOX, &compiled(name).await, options).await
}

pub async fn load(name: &str, options: PluginOptions) -> Handler {
    try_load(name, options).await.unwrap()
}

pub fn delivery_of(record: Record) -> Delivery {
    let message = Message {
        id: MessageId(Uuid::new_v4()),
        topic: "orders".into(),
        position: Some((3, Offset(42))),
        timestamp_ms: 1000,
        priority: Priority::Normal,
        lacks_id: false,
        forced: None,
        record,
    };
    Delivery::new(Arc::new(message), 2)
}

pub fn keyed(key: Option<&str>, payload: Option<&str>) -> Delivery {
    let bytes = |text: &str| text.as_bytes().into();
    delivery_of(Record { key: key.map(bytes), payload: payload.map(bytes), ..Record::default() })
}

pub fn delivery(payload: &str) -> Delivery {
    keyed(None, Some(payload))
}

pub async fn outcomes(handler: &Handler, batch: &[Delivery]) -> Vec<Outcome> {
    handler.call(batch, None).await.unwrap().outcomes
}

pub async fn outcome(handler: &Handler, payload: &str) -> Outcome {
    outcomes(handler, &[delivery(payload)]).await.remove(0)
}

pub fn kind(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Done(_) => "done",
        Outcome::Retry { .. } => "retry",
        Outcome::Unavailable { .. } => "unavailable",
        Outcome::Reject { .. } => "reject",
    }
}

fn parts(outcome: &Outcome) -> Option<&Reason> {
    match outcome {
        Outcome::Done(_) => None,
        Outcome::Retry { reason, .. }
        | Outcome::Unavailable { reason, .. }
        | Outcome::Reject { reason, .. } => Some(reason),
    }
}

/// The detail.
pub fn reason(outcome: &Outcome) -> &str {
    parts(outcome).map_or("", Reason::detail)
}

pub fn class(outcome: &Outcome) -> &str {
    parts(outcome).map_or("", Reason::class)
}

pub fn delay(outcome: &Outcome) -> Option<Duration> {
    let (Outcome::Retry { after, .. } | Outcome::Unavailable { after, .. }) = outcome else { return None };
    *after
}

pub fn dropped(reason: &str) -> Decision {
    Decision::Drop { reason: Reason::new("dropped by the policy", reason) }
}

/// The host's log while `work` runs on this thread.
pub async fn log_of(work: impl Future<Output = ()>) -> String {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(file.clone()).finish();
    // While only one subscriber exists, tracing lets the first thread that logs a line silence it for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _guard = tracing::subscriber::set_default(subscriber);
    work.await;
    (&*file).rewind().unwrap();
    std::io::read_to_string(&*file).unwrap()
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

#[derive(Clone)]
pub struct Received {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Server {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    /// Serves until the test's runtime ends.
    pub async fn start<R: IntoResponse>(
        answer: impl Fn(&Received) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = server.received.clone();
        let serve = move |method, uri, headers, body| async move {
            let request = Received { method, uri, headers, body };
            let response: Response = answer(&request).into_response();
            received.lock().push(request);
            response
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        server
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }
}

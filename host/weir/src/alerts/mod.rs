//! Delivers alerts to the webhook, in order, one request at a time. The engine decides what they are.
//!
//! Nothing waits for a delivery. No error quotes the URL, which for a chat service is the credential.

mod alert;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use reqwest::{
    Client, StatusCode,
    header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use weir_engine::alerts::Rules;

pub use self::alert::Alert;
use crate::config;

const QUEUE: usize = 1000;
const ALERTS_PER_REQUEST: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 10;
/// Between requests, which is all that Slack allows. It doubles between the tries of one.
const GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(60);

pub struct Webhook {
    pub rules: Rules,
    courier: Arc<Courier>,
    _delivering: AbortOnDropHandle<()>,
}

/// How many alerts have ended in each way.
#[derive(Clone, Copy, Default)]
pub struct Deliveries {
    pub sent: u64,
    pub failed: u64,
    pub dropped: u64,
}

struct Courier {
    client: Client,
    url: config::Secret,
    host: String,
    queue: watch::Sender<Queue>,
    sent: AtomicU64,
    failed: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Alert>,
    is_sending: bool,
}

struct Failure {
    cause: String,
    /// `None` if another try is of no use.
    retry_after: Option<Duration>,
}

impl Webhook {
    pub fn start(config: &config::Alerts, host: &str) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, value) in &config.headers {
            let mut value = HeaderValue::try_from(&value.0)?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name)?, value);
        }
        let client = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .timeout(TIMEOUT)
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .tls_built_in_root_certs(config.url.0.starts_with("https:"))
            .build()
            .context("cannot set up the webhook for alerts")?;
        let courier = Arc::new(Courier {
            client,
            url: config.url.clone(),
            host: host.to_owned(),
            queue: watch::Sender::new(Queue::default()),
            sent: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        });
        let delivering = AbortOnDropHandle::new(tokio::spawn(courier.clone().run()));
        Ok(Self { rules: config.rules.clone(), courier, _delivering: delivering })
    }

    /// A full queue loses its oldest alerts, which say least about the present.
    pub fn send(&self, alerts: Vec<Alert>) {
        if alerts.is_empty() {
            return;
        }
        self.courier.queue.send_modify(|Queue { waiting, .. }| {
            waiting.extend(alerts);
            let dropped = waiting.drain(..waiting.len().saturating_sub(QUEUE)).count();
            self.courier.dropped.fetch_add(dropped as u64, Ordering::Relaxed);
        });
    }

    /// Completes once nothing is left to send.
    pub async fn flush(&self) {
        self.courier.queue.subscribe().wait_for(|it| it.waiting.is_empty() && !it.is_sending).await.ok();
    }

    pub fn deliveries(&self) -> Deliveries {
        let Courier { sent, failed, dropped, .. } = &*self.courier;
        let [sent, failed, dropped] = [sent, failed, dropped].map(|count| count.load(Ordering::Relaxed));
        Deliveries { sent, failed, dropped }
    }
}

impl Courier {
    async fn run(self: Arc<Self>) {
        let mut queue = self.queue.subscribe();
        while queue.wait_for(|queue| !queue.waiting.is_empty()).await.is_ok() {
            let mut alerts = Vec::new();
            self.queue.send_modify(|Queue { waiting, is_sending }| {
                alerts.extend(waiting.drain(..waiting.len().min(ALERTS_PER_REQUEST)));
                *is_sending = true;
            });
            let tally = if self.deliver(&alerts).await { &self.sent } else { &self.failed };
            tally.fetch_add(alerts.len() as u64, Ordering::Relaxed);
            self.queue.send_modify(|queue| queue.is_sending = false);
            sleep(GAP).await;
        }
    }

    async fn deliver(&self, alerts: &[Alert]) -> bool {
        let lines: Vec<_> = alerts.iter().map(|alert| alert.text.as_str()).collect();
        let body = json!({ "text": lines.join("\n"), "host": self.host, "alerts": alerts });
        let (key, mut tries) = (uuid::Uuid::new_v4().to_string(), 0);
        loop {
            let Err(Failure { cause, retry_after }) = self.post(&key, &body).await else { return true };
            let backoff = GAP * 2_u32.pow(tries);
            tries += 1;
            let Some(wait) = retry_after.filter(|_| tries < TRIES) else {
                warn!(cause, alerts = alerts.len(), "the webhook does not take these alerts; giving up");
                return false;
            };
            warn!(cause, "the webhook has not taken the alerts; trying again");
            sleep(wait.max(backoff).min(LONGEST_GAP)).await;
        }
    }

    async fn post(&self, key: &str, body: &serde_json::Value) -> Result<(), Failure> {
        let request = self.client.post(&self.url.0).header("idempotency-key", key).json(body);
        let response = request.send().await.map_err(|error| Failure {
            cause: format!("{:#}", anyhow::Error::from(error.without_url())),
            retry_after: Some(Duration::ZERO),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure {
            cause: format!("it answers {status}"),
            retry_after: may_pass.then(|| Duration::from_secs(seconds.unwrap_or(0))),
        })
    }
}

#[cfg(test)]
mod tests {
    use axum::{Json, Router, routing::post};
    use serde_json::Value;
    use weir_engine::{
        Level,
        alerts::{Kind, Notice},
        doctor,
    };

    use super::*;

    #[tokio::test]
    async fn a_full_queue_drops_its_oldest_alerts_and_the_rest_go_in_batches() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = config::Secret(format!("http://{}", listener.local_addr().unwrap()));
        let (received, mut bodies) = tokio::sync::mpsc::unbounded_channel();
        let receive = move |Json(body): Json<Value>| async move { received.send(body).unwrap() };
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());

        let rules = Rules { kinds: Vec::new(), interval: GAP };
        let webhook = Webhook::start(&config::Alerts { url, headers: Vec::new(), rules }, "host").unwrap();
        let notice = Notice { kind: Kind::Level, level: Level::Red, previous: Level::Green, count: None };
        let diagnosis = doctor::unattended(Default::default(), Vec::new());
        let alert =
            |number: usize| Alert::new(&number.to_string(), notice, &diagnosis, jiff::Timestamp::now());
        webhook.send((0..QUEUE + 7).map(alert).collect());

        assert_eq!(webhook.deliveries().dropped, 7);
        let body: Value = bodies.recv().await.unwrap();
        assert_eq!(body["alerts"][0]["pipeline"], "7");
        assert_eq!(body["text"].as_str().unwrap().lines().count(), ALERTS_PER_REQUEST);
    }
}

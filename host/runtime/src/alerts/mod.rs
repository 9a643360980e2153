//! Delivers alerts to the webhook, in order, one request at a time. The engine decides what they are.
//!
//! An alert is tried until the webhook takes it, and nothing waits for that. No error quotes the URL, which for a
//! chat service is the credential.

mod alert;
mod watches;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use reqwest::{
    Client, RequestBuilder, StatusCode,
    header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use weir_insight::alerts::Rules;

use self::watches::Unsent;
pub use self::{alert::Alert, watches::Watches};

const ALERTS_PER_REQUEST: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(10);
/// After so many, which take about four minutes, an alert counts as failed. It is still tried.
const TRIES: u32 = 10;
/// An alert is stored before it is sent, so that a crash cannot leave it open. A slow store does not hold it longer.
const STORE_PATIENCE: Duration = Duration::from_secs(1);
/// Between requests, which is all that Slack allows. It doubles between the tries of one.
const GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(60);

pub struct Webhook {
    pub rules: Rules,
    courier: Arc<Courier>,
    _delivering: AbortOnDropHandle<()>,
}

/// How many alerts the webhook took, and how many it refused or kept waiting for long.
#[derive(Clone, Copy, Default)]
pub struct Deliveries {
    pub sent: u64,
    pub failed: u64,
}

struct Courier {
    endpoint: Mutex<Endpoint>,
    host: String,
    watches: Watches,
    sent: AtomicU64,
    failed: AtomicU64,
}

struct Endpoint {
    config: weir_config::Alerts,
    /// It adds the headers.
    client: Client,
}

struct Failure {
    cause: String,
    /// It will hardly pass unless somebody acts.
    is_refusal: bool,
    /// Other alerts, or fewer, may pass.
    blames_body: bool,
    retry_after: Duration,
}

impl Webhook {
    pub fn start(config: &weir_config::Alerts, host: &str) -> anyhow::Result<Self> {
        let courier = Arc::new(Courier {
            endpoint: Mutex::new(Endpoint::new(config)?),
            host: host.to_owned(),
            watches: Watches::default(),
            sent: AtomicU64::new(0),
            failed: AtomicU64::new(0),
        });
        let delivering = AbortOnDropHandle::new(tokio::spawn(courier.clone().run()));
        Ok(Self { rules: config.rules.clone(), courier, _delivering: delivering })
    }

    /// The next request goes to this URL with these headers, even if it repeats one that failed.
    pub fn renew(&self, config: &weir_config::Alerts) -> anyhow::Result<()> {
        if self.courier.endpoint.lock().config != *config {
            *self.courier.endpoint.lock() = Endpoint::new(config)?;
        }
        Ok(())
    }

    /// What they have unsent goes to the webhook.
    pub fn watches(&self) -> &Watches {
        &self.courier.watches
    }

    /// Completes once nothing is left to send or to store.
    pub async fn flush(&self) {
        self.watches().until_unsent(false).await;
        self.watches().until_saved().await;
    }

    pub fn deliveries(&self) -> Deliveries {
        let Courier { sent, failed, .. } = &*self.courier;
        Deliveries { sent: sent.load(Ordering::Relaxed), failed: failed.load(Ordering::Relaxed) }
    }
}

impl Endpoint {
    fn new(config: &weir_config::Alerts) -> anyhow::Result<Self> {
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
        Ok(Self { config: config.clone(), client })
    }

    fn post(&self) -> RequestBuilder {
        self.client.post(&self.config.url.0)
    }
}

impl Courier {
    async fn run(self: Arc<Self>) {
        loop {
            self.watches.until_unsent(true).await;
            let mut alerts = self.watches.unsent();
            alerts.truncate(ALERTS_PER_REQUEST);
            timeout(STORE_PATIENCE, self.watches.until_saved()).await.ok();
            self.deliver(&alerts).await;
            sleep(GAP).await;
        }
    }

    /// Returns once one of them is no longer this host's to send.
    async fn deliver(&self, alerts: &[Unsent]) {
        let (key, mut tries, mut has_failed) = (new_key(), 0_u32, false);
        while !alerts.is_empty() && self.are_unsent(alerts) {
            let Err(failure) = self.send(&key, alerts).await else { return };
            let backoff = GAP * 2_u32.pow(tries.min(TRIES));
            tries = tries.saturating_add(1);
            if (failure.is_refusal || tries >= TRIES) && !std::mem::replace(&mut has_failed, true) {
                self.failed.fetch_add(alerts.len() as u64, Ordering::Relaxed);
            }
            warn!(cause = failure.cause, "the webhook has not taken the alerts; trying again");
            if failure.blames_body {
                self.send_singly().await;
            }
            if self.are_unsent(alerts) {
                sleep(failure.retry_after.max(backoff).min(LONGEST_GAP)).await;
            }
        }
    }

    /// A webhook that refuses everything has an outage. So an alert is given up only if it is refused again
    /// after a later one was taken, or if that one replaces it.
    async fn send_singly(&self) {
        let alerts = self.watches.unsent();
        if alerts.len() < 2 {
            return;
        }
        let mut refused: Vec<&Unsent> = Vec::new();
        for alert in &alerts {
            let Some(is_taken) = self.send_alone(alert).await else { return };
            if !is_taken {
                refused.push(alert);
                continue;
            }
            for earlier in refused.drain(..) {
                if earlier.subject() != alert.subject() {
                    let Some(is_taken) = self.send_alone(earlier).await else { return };
                    if is_taken {
                        continue;
                    }
                }
                warn!(
                    text = earlier.fields()["text"].as_str(),
                    "the webhook refuses this alert; giving it up"
                );
                self.watches.mark_sent(earlier);
            }
        }
    }

    /// Whether it was taken. `None` if that has nothing to do with the alert.
    async fn send_alone(&self, alert: &Unsent) -> Option<bool> {
        sleep(GAP).await;
        let alerts = std::slice::from_ref(alert);
        if !self.are_unsent(alerts) {
            return None;
        }
        match self.send(&new_key(), alerts).await {
            Ok(()) => Some(true),
            Err(failure) => failure.blames_body.then_some(false),
        }
    }

    fn are_unsent(&self, alerts: &[Unsent]) -> bool {
        let unsent = self.watches.unsent();
        alerts.iter().all(|alert| unsent.contains(alert))
    }

    async fn send(&self, key: &str, alerts: &[Unsent]) -> Result<(), Failure> {
        let fields = Vec::from_iter(alerts.iter().map(Unsent::fields));
        let lines = Vec::from_iter(fields.iter().filter_map(|alert| alert["text"].as_str()));
        self.post(key, &json!({ "text": lines.join("\n"), "host": self.host, "alerts": fields })).await?;
        self.sent.fetch_add(alerts.len() as u64, Ordering::Relaxed);
        alerts.iter().for_each(|alert| self.watches.mark_sent(alert));
        Ok(())
    }

    async fn post(&self, key: &str, body: &Value) -> Result<(), Failure> {
        let request = self.endpoint.lock().post().header("idempotency-key", key).json(body);
        let response = request.send().await.map_err(|error| Failure {
            cause: format!("{:#}", anyhow::Error::from(error.without_url())),
            is_refusal: false,
            blames_body: false,
            retry_after: Duration::ZERO,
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
            is_refusal: !may_pass,
            blames_body: matches!(status.as_u16(), 400 | 413 | 422),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)),
        })
    }
}

fn new_key() -> String {
    uuid::Uuid::new_v4().to_string()
}

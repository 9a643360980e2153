//! What one client says about itself: its log, and why its connections fail.
//!
//! All text from librdkafka passes through here, where secrets are taken out of it. A dead broker
//! fails every client again and again, so all clients of one connection share a log budget.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    bearer,
    fault::{Code, Fault},
};
use crate::BrokerError;

const LOG_PERIOD: Duration = Duration::from_secs(30);
const LINES_PER_PERIOD: usize = 10;
/// librdkafka repeats a failure that persists every 30 seconds.
const FAILURE_MEMORY: Duration = Duration::from_secs(45);
/// How long a call waits for a cluster that is known to be down.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(3);
const SYSLOG_WARNING: i32 = 4;

#[derive(Default)]
pub struct Observer {
    shared: Arc<Shared>,
    connection: Mutex<Connection>,
}

#[derive(Default)]
struct Shared {
    servers: Mutex<String>,
    /// The longest first, since one may be part of another.
    secrets: Mutex<Vec<String>>,
    token_login: Option<bearer::Login>,
    recent_lines: Mutex<Vec<(Instant, String)>>,
}

#[derive(Default)]
struct Connection {
    failure: Option<(Instant, BrokerError)>,
    all_down: bool,
    unreadable_response: bool,
}

impl Observer {
    pub fn new(servers: &str, secrets: Vec<String>, token_login: Option<bearer::Login>) -> Self {
        let observer =
            Self { shared: Arc::new(Shared { token_login, ..Shared::default() }), ..Self::default() };
        observer.renew(servers, secrets);
        observer
    }

    /// Earlier secrets stay hidden too, since a client may still hold them.
    pub fn renew(&self, servers: &str, secrets: Vec<String>) {
        servers.clone_into(&mut self.shared.servers.lock());
        let mut hidden = self.shared.secrets.lock();
        hidden.retain(|secret| !secrets.contains(secret));
        hidden.extend(secrets);
        hidden.sort_by_key(|secret| Reverse(secret.len()));
    }

    /// An observer for another client of the same cluster.
    pub fn sibling(&self) -> Self {
        Self { shared: self.shared.clone(), connection: Mutex::default() }
    }

    pub fn token_login(&self) -> Option<&bearer::Login> {
        self.shared.token_login.as_ref()
    }

    pub fn redact(&self, text: &str) -> String {
        self.shared
            .secrets
            .lock()
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }

    pub fn log(&self, level: i32, facility: &str, line: &str) {
        // Failures come again as errors, and each client is given the properties of every role.
        if level > SYSLOG_WARNING || matches!(facility, "FAIL" | "CONFWARN") {
            tracing::debug!(target: "librdkafka", facility, "{}", self.redact(line));
        } else {
            self.warn(self.redact(line));
        }
    }

    fn warn(&self, line: String) {
        let mut recent = self.shared.recent_lines.lock();
        recent.retain(|(at, _)| at.elapsed() < LOG_PERIOD);
        if recent.len() < LINES_PER_PERIOD && recent.iter().all(|(_, earlier)| *earlier != line) {
            tracing::warn!(target: "librdkafka", "{line}");
            recent.push((Instant::now(), line));
        }
    }

    /// Takes in an error that belongs to no call.
    pub fn note(&self, fault: &Fault) {
        use BrokerError::{Refused, Unavailable};
        let servers = &self.shared.servers.lock().clone();
        // The tail holds timings and counts, which would make one failure look like many.
        let detail = self.redact(fault.detail.split(" (after ").next().unwrap_or_default());
        let failure = match fault.code {
            Code::AllBrokersDown => return self.connection.lock().all_down = true,
            Code::Authentication if let Some(token_login) = self.token_login() => {
                token_login.note_refusal(servers, &detail)
            }
            Code::Authentication if detail.contains("Failed to acquire") => Unavailable(format!(
                "no token to log in to Kafka at {servers} ({detail}); check the `sasl.oauthbearer.*` properties"
            )),
            Code::Authentication => Refused(format!(
                "the login to Kafka at {servers} failed ({detail}); check `sasl.mechanism` and the credentials"
            )),
            // As the client calls a response that is larger than it may take.
            Code::BadMessage => {
                self.connection.lock().unreadable_response = true;
                return self.warn(detail);
            }
            Code::SSL => {
                let kind = if detail.contains("certificate") { Refused } else { Unavailable };
                kind(format!(
                    "the TLS handshake with Kafka at {servers} failed ({detail}); \
                     check `security.protocol` and `ssl.ca.location`"
                ))
            }
            Code::BrokerTransportFailure | Code::Resolve => Unavailable(format!(
                "cannot reach Kafka at {servers} ({detail}); \
                 check that it runs, and that `broker.servers` and `security.protocol` fit its listener"
            )),
            _ => return self.warn(detail),
        };
        self.warn(failure.to_string());
        self.connection.lock().failure = Some((Instant::now(), failure));
    }

    /// The cluster has answered, so earlier failures explain nothing any more.
    pub fn note_answer(&self) {
        *self.connection.lock() = Connection::default();
    }

    pub fn take_unreadable_response(&self) -> bool {
        std::mem::take(&mut self.connection.lock().unreadable_response)
    }

    pub fn is_hopeless(&self, waited: Duration) -> bool {
        match self.recent_failure() {
            _ if self.token_login().is_some_and(bearer::Login::has_failed) => true,
            Some(BrokerError::Refused(_)) => true,
            Some(_) => waited > OUTAGE_PATIENCE && self.connection.lock().all_down,
            None => false,
        }
    }

    fn recent_failure(&self) -> Option<BrokerError> {
        if let Some(lack) = self.token_login().and_then(bearer::Login::lack) {
            return Some(lack);
        }
        let failure = self.connection.lock().failure.clone();
        failure.filter(|(at, _)| at.elapsed() < FAILURE_MEMORY).map(|(_, failure)| failure)
    }

    /// Words a fault for an operator. `action` completes "cannot …".
    pub fn explain(&self, action: &str, fault: &Fault) -> BrokerError {
        if fault.is_silence()
            && let Some(cause) = self.recent_failure()
        {
            return cause;
        }
        let detail = self.redact(&fault.detail);
        let what =
            format!("cannot {action}: {}", detail.trim_start_matches("Broker: ").trim_end_matches('.'));
        match fault.fix() {
            Some(fix) => BrokerError::Refused(format!("{what}; {fix}")),
            None if fault.code == Code::InvalidArgument => BrokerError::Config(what),
            None if fault.is_missing_topic() => BrokerError::Unavailable(format!("{what}; create the topic")),
            None => BrokerError::Unavailable(format!("{what} (Kafka at {})", self.shared.servers.lock())),
        }
    }
}

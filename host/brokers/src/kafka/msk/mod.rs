//! The IAM login of Amazon MSK: OAUTHBEARER, with a request signed by AWS credentials for a token.
//!
//! One thread loads credentials, signs, and hands each new token to every client of the connection.
//! So no client waits for AWS, and one that the broker asks to log in again already has a fresh token.

mod credentials;
mod renewal;
mod settings;
mod token;

use std::{
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, SystemTime},
};

use credentials::Loader;
use parking_lot::Mutex;
use renewal::Renewal;
pub use settings::Settings;
use token::Token;

use crate::BrokerError;

/// Refused logins have the credentials loaded early, but not more often than this.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// A Kafka client that logs in with tokens.
pub trait TokenSink: Send + Sync {
    /// Connections that are open use it when the broker next asks them to log in.
    fn set_token(&self, token: &str, expires: SystemTime);
}

/// Its thread starts with the first client, and ends when this is dropped.
pub struct Login {
    state: Arc<Mutex<State>>,
    refusals: SyncSender<()>,
    unstarted: Mutex<Option<(Settings, Receiver<()>)>>,
}

#[derive(Default)]
struct State {
    clients: Vec<Weak<dyn TokenSink>>,
    token: Option<Token>,
    /// Why the last renewal failed.
    failure: Option<BrokerError>,
}

impl Login {
    pub fn new(settings: Settings) -> Self {
        let (refusals, refused) = mpsc::sync_channel(1);
        Self { state: Arc::default(), refusals, unstarted: Mutex::new(Some((settings, refused))) }
    }

    /// Keeps the client in tokens for as long as it lives. It makes no connection before the first.
    pub fn serve(&self, client: Arc<dyn TokenSink>) {
        let mut state = self.state.lock();
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(&client));
        if let Some(token) = &state.token {
            client.set_token(&token.text, token.expires);
        }
        if let Some((settings, refused)) = self.unstarted.lock().take() {
            let shared = self.state.clone();
            let renewing = move || keep_renewing(Loader::new(settings), &shared, &refused);
            if let Err(error) = thread::Builder::new().name("kafka-iam".into()).spawn(renewing) {
                state.failure = Some(BrokerError::Config(format!("cannot start a thread: {error}")));
            }
        }
    }

    /// Why there is no token yet, if there is none.
    pub fn lack(&self) -> Option<BrokerError> {
        let state = self.state.lock();
        let waiting = || BrokerError::Unavailable("the source of AWS credentials has not answered".into());
        state.token.is_none().then(|| state.failure.clone().unwrap_or_else(waiting))
    }

    /// Whether the last try at a first token failed.
    pub fn has_failed(&self) -> bool {
        let state = self.state.lock();
        state.token.is_none() && state.failure.is_some()
    }

    /// Words a refused login, and has the credentials loaded again.
    ///
    /// Any refusal may pass: MSK gives the same code for keys that were just replaced, for too many
    /// connections at once, and for a session whose name has changed since the connection was made.
    pub fn note_refusal(&self, servers: &str, detail: &str) -> BrokerError {
        let _ = self.refusals.try_send(());
        let state = self.state.lock();
        let advice = match (&state.failure, &state.token) {
            (Some(failure), _) => failure.to_string(),
            (None, token) => format!(
                "check that the credentials{} may `kafka-cluster:Connect`, that the port is the one for IAM, \
                 and this machine's clock",
                token.as_ref().map(|token| format!(" {}", token.origin)).unwrap_or_default()
            ),
        };
        BrokerError::Unavailable(format!("the IAM login to Kafka at {servers} failed ({detail}); {advice}"))
    }
}

fn keep_renewing(mut loader: Loader, state: &Mutex<State>, refused: &Receiver<()>) {
    let mut renewal = Renewal::default();
    loop {
        let step = renewal.advance(loader.load(), SystemTime::now());
        let clients = {
            let mut state = state.lock();
            match (&state.failure, &step.failure) {
                // Without a token, the calls that fail say why.
                (None, Some(failure)) if state.token.is_some() => {
                    tracing::warn!("{failure}; the last credentials stay in use");
                }
                (Some(_), None) => tracing::info!("AWS credentials are loaded"),
                _ => {}
            }
            (state.token, state.failure) = (step.token.clone(), step.failure);
            state.clients.clone()
        };
        // Outside the lock: this may be the last holder of a client, whose callbacks take that lock.
        if let Some(token) = step.token {
            for client in clients.iter().filter_map(Weak::upgrade) {
                client.set_token(&token.text, token.expires);
            }
        }
        let least = step.pause.min(PAUSE_AFTER_REFUSAL);
        thread::sleep(least);
        if refused.recv_timeout(step.pause - least) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

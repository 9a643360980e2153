//! OAUTHBEARER logins. One thread gets the tokens, and hands each new one to every client of the connection.
//!
//! So no client waits for a token, and one that the broker asks to log in again already has a fresh one.

use std::{
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use crate::BrokerError;

/// It has no `Debug`: whoever reads the text can log in.
#[derive(Clone)]
pub struct Token {
    pub text: String,
    pub expires: SystemTime,
    /// Names and values, in turn.
    pub extensions: Vec<String>,
    /// What to check if the broker refuses it.
    pub advice: String,
}

pub struct Step {
    pub token: Option<Token>,
    pub failure: Option<BrokerError>,
    /// Until the next.
    pub pause: Duration,
}

/// It may block, within a bound of its own.
type Renew = Box<dyn FnMut() -> Step + Send>;

/// Refused logins have the credentials loaded early, but not more often than this.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// A Kafka client that logs in with tokens.
pub trait TokenSink: Send + Sync {
    /// Connections that are open use it when the broker next asks them to log in.
    fn set_token(&self, token: &Token);
}

/// Its thread starts with the first client, and ends when this is dropped.
pub struct Login {
    /// The login's name, and what it is made from.
    words: (&'static str, &'static str),
    state: Arc<Mutex<State>>,
    refusals: SyncSender<()>,
    unstarted: Mutex<Option<(Renew, Receiver<()>)>>,
}

#[derive(Default)]
struct State {
    clients: Vec<Weak<dyn TokenSink>>,
    token: Option<Token>,
    /// Why the last renewal failed.
    failure: Option<BrokerError>,
}

impl Login {
    pub fn new(words: (&'static str, &'static str), renew: impl FnMut() -> Step + Send + 'static) -> Self {
        let (refusals, refused) = mpsc::sync_channel(1);
        Self {
            words,
            state: Arc::default(),
            refusals,
            unstarted: Mutex::new(Some((Box::new(renew), refused))),
        }
    }

    /// Keeps the client in tokens for as long as it lives. It makes no connection before the first.
    pub fn serve(&self, client: Arc<dyn TokenSink>) {
        let mut state = self.state.lock();
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(&client));
        if let Some(token) = &state.token {
            client.set_token(token);
        }
        if let Some((renew, refused)) = self.unstarted.lock().take() {
            let (shared, material) = (self.state.clone(), self.words.1);
            let renewing = move || keep_renewing(renew, material, &shared, &refused);
            if let Err(error) = thread::Builder::new().name("kafka-login".into()).spawn(renewing) {
                state.failure = Some(BrokerError::Config(format!("cannot start a thread: {error}")));
            }
        }
    }

    /// Why there is no token yet, if there is none.
    pub fn lack(&self) -> Option<BrokerError> {
        let state = self.state.lock();
        let waiting = || BrokerError::Unavailable(format!("the source of {} has not answered", self.words.1));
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
            (None, token) => {
                token.as_ref().map_or("there is no token yet".to_owned(), |token| token.advice.clone())
            }
        };
        BrokerError::Unavailable(format!(
            "the {} login to Kafka at {servers} failed ({detail}); {advice}",
            self.words.0
        ))
    }
}

fn keep_renewing(mut renew: Renew, material: &str, state: &Mutex<State>, refused: &Receiver<()>) {
    loop {
        let step = renew();
        let clients = {
            let mut state = state.lock();
            match (&state.failure, &step.failure) {
                // Without a token, the calls that fail say why.
                (None, Some(failure)) if state.token.is_some() => {
                    tracing::warn!("{failure}; the last credentials stay in use");
                }
                (Some(_), None) => tracing::info!("{material} are loaded"),
                _ => {}
            }
            (state.token, state.failure) = (step.token.clone(), step.failure);
            state.clients.clone()
        };
        // Outside the lock: this may be the last holder of a client, whose callbacks take that lock.
        if let Some(token) = step.token {
            for client in clients.iter().filter_map(Weak::upgrade) {
                client.set_token(&token);
            }
        }
        let least = step.pause.min(PAUSE_AFTER_REFUSAL);
        thread::sleep(least);
        if refused.recv_timeout(step.pause - least) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

//! Notes what a call asks of the world and what it is answered, and can answer in the world's place.

use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::StatusCode;
use weir_core::{Effect, EffectKind};
use weir_sql::SqlError;

use crate::{
    bindings::weir::worker::{http, kv, types::Header},
    capabilities::reply::{Failed, HttpReply},
};

/// Of one call.
const MOST_BYTES: usize = 4 << 20;

type StandIn = Box<dyn FnMut(&Effect) -> Option<Reply> + Send>;

pub struct Tape(Mutex<Reel>);

struct Reel {
    stand_in: StandIn,
    /// `None` once they have been taken, or have outgrown their room.
    exchanges: Option<Vec<Exchange>>,
    bytes: usize,
}

#[derive(Clone)]
pub struct Exchange {
    pub effect: Effect,
    /// `None` if the call did not wait for it.
    pub reply: Option<Reply>,
}

#[derive(Clone)]
pub struct Reply(pub(crate) Answered);

#[derive(Clone)]
pub(crate) enum Answered {
    Http(Result<HttpReply, Failed>),
    Sql(Result<weir_sql::Answer, SqlError>),
    Kv(Result<Option<Vec<u8>>, kv::Error>),
    /// A connection that failed for this reason, whatever was asked.
    Unreachable(String),
}

impl Tape {
    /// Only what `stand_in` does not answer goes out.
    pub fn new(stand_in: impl FnMut(&Effect) -> Option<Reply> + Send + 'static) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Reel {
            stand_in: Box::new(stand_in),
            exchanges: Some(Vec::new()),
            bytes: 0,
        })))
    }

    pub fn recording() -> Arc<Self> {
        Self::new(|_| None)
    }

    /// In the order of asking. It notes no more afterwards. `None` if there was too much to note.
    pub fn take(&self) -> Option<Vec<Exchange>> {
        self.0.lock().exchanges.take()
    }

    /// Whether something of this size can be noted. If not, the tape has outgrown its room.
    pub(crate) fn holds(&self, bytes: usize) -> bool {
        bytes <= MOST_BYTES || self.0.lock().room(bytes).is_some()
    }

    /// `live` is not begun if the stand-in answers.
    pub(crate) async fn pass(&self, effect: Effect, live: impl Future<Output = Answered>) -> Answered {
        let (stand_in, place) = {
            let mut reel = self.0.lock();
            let stand_in = (reel.stand_in)(&effect);
            let place = reel.room(effect.bytes()).map(|exchanges| {
                exchanges.push(Exchange { effect, reply: None });
                exchanges.len() - 1
            });
            (stand_in, place)
        };
        let answered = match stand_in {
            Some(Reply(answered)) => answered,
            None => live.await,
        };
        if let Some((exchanges, place)) = self.0.lock().room(answered.bytes()).zip(place) {
            exchanges[place].reply = Some(Reply(answered.clone()));
        }
        answered
    }
}

impl Reel {
    fn room(&mut self, bytes: usize) -> Option<&mut Vec<Exchange>> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.exchanges.take_if(|_| self.bytes > MOST_BYTES);
        self.exchanges.as_mut()
    }
}

impl Reply {
    pub fn response(status: StatusCode, headers: Vec<(String, Vec<u8>)>, body: Vec<u8>) -> Self {
        let headers = headers.into_iter().map(|(name, value)| Header { name, value: Some(value) }).collect();
        Self(Answered::Http(Ok(HttpReply::stubbed(status, headers, body))))
    }

    pub fn timeout() -> Self {
        Self(Answered::Http(Err(http::Error::Timeout.into())))
    }

    pub fn unreachable(why: impl Into<String>) -> Self {
        Self(Answered::Unreachable(why.into()))
    }

    /// No rows and no value. A request has no such answer, and fails with `why`.
    pub fn empty(kind: EffectKind, why: &str) -> Self {
        match kind {
            EffectKind::Statement => Self(Answered::Sql(Ok(weir_sql::Answer::default()))),
            EffectKind::Kv => Self(Answered::Kv(Ok(None))),
            EffectKind::Request | EffectKind::Publish => Self::unreachable(why),
        }
    }
}

impl Answered {
    /// Where it is not of the kind that was asked for.
    pub fn excuse(self) -> String {
        if let Self::Unreachable(why) = self { why } else { "the answer is of another kind".to_owned() }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Http(Ok(reply)) => reply.bytes(),
            Self::Sql(Ok(answer)) => answer.bytes(),
            Self::Kv(Ok(Some(value))) => value.len(),
            _ => 0,
        }
    }
}

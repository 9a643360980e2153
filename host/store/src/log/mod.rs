//! The idempotency log: which ids are done, and which are being run.
//!
//! A claim never counts as done, and only its own holder or its lease ends it. The lease is renewed
//! while the holder lives. All calls of one log pass through one queue in order, so a claim sees every
//! release that came before it.

mod leases;
mod writer;

use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
};
use uuid::Uuid;
use weir_core::MessageId;

use crate::{
    Claim, StoreError,
    backend::{Backend, Hold, LONGEST_SPAN, LogName},
};

const MAX_WAITING_CALLS: usize = 4096;
const CALL_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct IdempotencyLog {
    /// Unbounded so that `Drop` can always send. `room` bounds the calls, and each claim call
    /// leads to at most one release.
    queue: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
    backend: Arc<dyn Backend>,
    name: Arc<LogName>,
}

struct Reply<T> {
    sender: oneshot::Sender<Result<T, StoreError>>,
    _room: OwnedSemaphorePermit,
}

enum Request {
    Claim(ClaimRequest),
    Settle { done: Vec<MessageId>, released: Vec<Hold>, reply: Option<Reply<()>> },
}

struct ClaimRequest {
    ids: Vec<MessageId>,
    lease: Duration,
    holder: Uuid,
    log: IdempotencyLog,
    reply: Reply<Claims>,
}

impl IdempotencyLog {
    pub(crate) fn start(runtime: &Handle, backend: Arc<dyn Backend>, group: &str, keep: Duration) -> Self {
        let (queue, requests) = mpsc::unbounded_channel();
        let name = Arc::new(LogName { group: group.to_owned(), keep: keep.min(LONGEST_SPAN).into() });
        runtime.spawn(writer::run(backend.clone(), name.clone(), requests));
        Self { queue, room: Arc::new(Semaphore::new(MAX_WAITING_CALLS)), backend, name }
    }

    /// Removes the generations whose ids are all older than `keep`.
    pub async fn expire(&self, keep: Duration) -> Result<(), StoreError> {
        let keep = keep.min(LONGEST_SPAN);
        *self.name.keep.lock() = keep;
        self.backend.expire(&self.name, keep).await
    }

    /// Claims each id that is neither done nor claimed already, for as long as the answer lives.
    /// If this host dies or loses the store, the claims lapse within `lease`.
    pub async fn claim(&self, ids: &[MessageId], lease: Duration) -> Result<Claims, StoreError> {
        let (ids, lease, log) = (ids.to_vec(), lease.min(LONGEST_SPAN), self.clone());
        self.call(|reply| Request::Claim(ClaimRequest { ids, lease, holder: Uuid::new_v4(), log, reply }))
            .await
    }

    async fn call<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, StoreError> {
        let exchange = async {
            let _room = self.room.clone().acquire_owned().await.ok()?;
            let (sender, answer) = oneshot::channel();
            self.queue.send(request(Reply { sender, _room })).ok()?;
            answer.await.ok()
        };
        match tokio::time::timeout(CALL_DEADLINE, exchange).await {
            Ok(Some(answer)) => answer,
            Ok(None) => Err(StoreError::unavailable("the idempotency log has stopped")),
            Err(_) => Err(StoreError::Unavailable(format!("no answer within {CALL_DEADLINE:?}"))),
        }
    }
}

/// The answers to one claim. Dropping it releases what was granted.
pub struct Claims {
    answers: Vec<Claim>,
    granted: Vec<Hold>,
    log: IdempotencyLog,
}

impl Claims {
    /// One for each id, in order.
    pub fn answers(&self) -> &[Claim] {
        &self.answers
    }

    /// Returns once `done` is durable, and releases the other granted claims.
    pub async fn finish(mut self, done: &[MessageId]) -> Result<(), StoreError> {
        if done.is_empty() && self.granted.is_empty() {
            return Ok(());
        }
        let settle = |reply| Request::Settle {
            done: done.to_vec(),
            released: std::mem::take(&mut self.granted),
            reply: Some(reply),
        };
        self.log.call(settle).await
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        if !self.granted.is_empty() {
            let released = std::mem::take(&mut self.granted);
            // The writer is gone only when the runtime is, and then the leases end the claims.
            let _ = self.log.queue.send(Request::Settle { done: Vec::new(), released, reply: None });
        }
    }
}

impl fmt::Debug for Claims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claims").field(&self.answers).finish()
    }
}

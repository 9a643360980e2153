//! Finds out which ids are done before their calls start. All the calls that wait share one query.
//!
//! It takes no lock and sees only what was committed, so "new" is a guess that the claim must confirm.
//! The queries run on a task of their own, so that a cancelled call cuts short no other's.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use weir_core::MessageId;

use crate::{
    SqlError,
    connection::{Begin, Connection, FirstRequest},
    limits,
    pool::{Pool, Turn},
};

/// A query takes no further call once it has this many ids.
const QUERY_IDS: usize = 2_000;
/// While calls wait for connections, one that is spared a query is worth more than this delay.
const LINGER: Duration = Duration::from_millis(2);

pub(crate) struct Lookup {
    pool: Arc<Pool>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// One for each call, so the pipeline's concurrency bounds them.
    questions: VecDeque<Question>,
    is_served: bool,
}

struct Question {
    group: String,
    ids: Vec<MessageId>,
    asked: Instant,
    reply: oneshot::Sender<Result<Found, SqlError>>,
}

pub(crate) struct Found {
    pub is_new: Vec<bool>,
    /// For a connection.
    pub waited: Duration,
}

/// Takes its questions only when it has a connection, since more come while it waits for one.
struct Query<'a> {
    queue: &'a Mutex<Queue>,
    questions: Vec<Question>,
    sent: Instant,
}

impl FirstRequest for Query<'_> {
    type Answer = Vec<MessageId>;

    async fn send(&mut self, connection: &mut dyn Connection) -> Result<Vec<MessageId>, SqlError> {
        self.sent = Instant::now();
        if self.questions.is_empty() {
            self.questions = self.queue.lock().take_some();
        }
        let Some(first) = self.questions.first() else { return Ok(Vec::new()) };
        let ids: Vec<_> = self.questions.iter().flat_map(|question| &question.ids).copied().collect();
        connection.find_ids(&first.group, &ids).await
    }
}

impl Queue {
    /// The oldest questions that are about one group.
    fn take_some(&mut self) -> Vec<Question> {
        let (questions, mut ids) = (&self.questions, 0);
        let fits = |question: &&Question| {
            let has_room = ids < QUERY_IDS;
            ids += question.ids.len();
            has_room && question.group == questions[0].group
        };
        let count = questions.iter().take_while(fits).count();
        self.questions.drain(..count).collect()
    }

    fn keeps_serving(&mut self) -> bool {
        self.questions.retain(|question| !question.reply.is_closed());
        self.is_served = !self.questions.is_empty();
        self.is_served
    }
}

impl Lookup {
    pub fn new(pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { pool, queue: Mutex::default() })
    }

    /// The answer has all that was committed before this call.
    pub async fn find(self: &Arc<Self>, group: &str, ids: &[MessageId]) -> Result<Found, SqlError> {
        if ids.is_empty() {
            return Ok(Found { is_new: Vec::new(), waited: Duration::ZERO });
        }
        let (reply, answer) = oneshot::channel();
        let question = Question { group: group.to_owned(), ids: ids.to_vec(), asked: Instant::now(), reply };
        let is_served = {
            let mut queue = self.queue.lock();
            queue.questions.push_back(question);
            std::mem::replace(&mut queue.is_served, true)
        };
        if !is_served {
            tokio::spawn(self.clone().serve());
        }
        answer.await.unwrap_or_else(|_| Err(SqlError::plain(SqlError::Unavailable, "the host is stopping")))
    }

    async fn serve(self: Arc<Self>) {
        while self.queue.lock().keeps_serving() {
            if self.pool.has_line() {
                tokio::time::sleep(LINGER).await;
            }
            let mut query = Query { queue: &self.queue, questions: Vec::new(), sent: Instant::now() };
            let began = query.sent;
            match self.run(&mut query).await {
                Ok(done) => {
                    for Question { ids, asked, reply, .. } in query.questions {
                        let is_new = ids.iter().map(|id| !done.contains(id)).collect();
                        let waited = query.sent.saturating_duration_since(asked.max(began));
                        reply.send(Ok(Found { is_new, waited })).ok();
                    }
                }
                // The others would only wait for the same failure.
                Err(error) => {
                    let (error, others) =
                        (error.in_the_log(), std::mem::take(&mut self.queue.lock().questions));
                    for question in query.questions.into_iter().chain(others) {
                        question.reply.send(Err(error.clone())).ok();
                    }
                }
            }
        }
    }

    async fn run(&self, query: &mut Query<'_>) -> Result<HashSet<MessageId>, SqlError> {
        let (lease, done) = match self.pool.lease(Turn::Next, query).await {
            Err(SqlError::MissingTable(_)) => match self.create_log().await {
                // MySQL ends one of two that create it at once.
                Ok(()) | Err(SqlError::Conflict(_)) => self.pool.lease(Turn::Next, query).await,
                Err(error) => Err(error),
            },
            found => found,
        }?;
        lease.give_back_clean();
        Ok(done.into_iter().collect())
    }

    async fn create_log(&self) -> Result<(), SqlError> {
        let (mut lease, _) = self.pool.lease(Turn::Next, &mut Begin::for_host()).await?;
        limits::answered(lease.connection().rollback()).await?;
        limits::answered(lease.connection().create_log()).await?;
        lease.give_back().await;
        Ok(())
    }
}

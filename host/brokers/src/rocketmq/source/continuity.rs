//! Notices that a queue's log is no longer the one that was read.
//!
//! A broker that restarts may have lost the end of its log, and a topic may be deleted and made again.
//! Either can grow back past the reader, and no answer says so. But what has taken a message's place was
//! stored later than it.

use std::time::{Duration, Instant};

use weir_core::Offset;

use crate::rocketmq::{
    cluster::{Cluster, Contact},
    frame::Fault,
    message::Stored,
    route::Queue,
};

/// Until then a topic that was made again would have to grow past the reader, for its order to suffer.
const GOOD_FOR: Duration = Duration::from_millis(250);

const NEVER_STORED: i64 = 0;

/// A message's offset, and when it was stored.
type Seen = (Offset, i64);

pub struct Continuity {
    /// It was in the log at the last check.
    witness: Seen,
    /// The last that was pulled.
    newest: Seen,
    checked: (Instant, Option<Contact>),
}

impl Continuity {
    pub async fn begin(cluster: &Cluster, queue: &Queue, from: Offset) -> Result<Self, Fault> {
        let before = Offset(from.0 - 1);
        let stored = if from.0 > 0 { queue.peek(cluster, before).await? } else { None };
        let seen = (before, stored.map_or(NEVER_STORED, |stored| stored.stored_ms));
        Ok(Self {
            witness: seen,
            newest: seen,
            checked: (Instant::now(), cluster.contact_with(&queue.broker)),
        })
    }

    pub fn saw(&mut self, stored: &Stored) {
        self.newest = (stored.offset, stored.stored_ms);
        // Reading began at the log's start, so nothing before this one can tell of a new log.
        if self.witness.1 == NEVER_STORED {
            self.witness = self.newest;
        }
    }

    /// Where the log begins to differ, if it does.
    pub async fn went_back_to(&mut self, cluster: &Cluster, queue: &Queue) -> Result<Option<Offset>, Fault> {
        let (now, contact) = (Instant::now(), cluster.contact_with(&queue.broker));
        let may_have_restarted = contact != self.checked.1;
        if !may_have_restarted && now < self.checked.0 + GOOD_FOR {
            return Ok(None);
        }
        let doubted = [Some(self.witness), Some(self.newest).filter(|newest| *newest != self.witness)];
        for (offset, stored_ms) in doubted.into_iter().flatten().filter(|(offset, _)| offset.0 >= 0) {
            let younger = queue.offset_at(cluster, stored_ms.saturating_add(1)).await?;
            if younger > offset {
                continue;
            }
            // Retention, or a clock that was set back, also gives such an answer.
            let is_intact = match queue.peek(cluster, offset).await? {
                Some(stored) => stored.stored_ms == stored_ms,
                None => offset < queue.kept(cluster).await?.start,
            };
            if !is_intact {
                return Ok(Some(younger));
            }
        }
        // After a restart in the midst of this, the next check must still doubt the newest.
        (self.witness, self.checked) = (self.newest, (now, contact));
        Ok(None)
    }
}
